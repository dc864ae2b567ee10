# The kinds of target that ferry has.
if(FERRY_INSTALL)
  include(GNUInstallDirs)
endif()

# Turns on the warnings that ferry's own source is held to, and the precompiled headers if any.
function(ferry_warnings target)
  if(TARGET ferry_standard_headers)
    target_precompile_headers(${target} REUSE_FROM ferry_standard_headers)
  endif()
  target_compile_options(${target} PRIVATE
    $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra -Wpedantic $<$<BOOL:${FERRY_WERROR}>:-Werror>>)
endfunction()

# Objects that can go into a shared library at no cost to inlining, and from which a static link can
# drop what it does not call.
function(ferry_objects target)
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON DEFINE_SYMBOL "")
  target_compile_options(${target} PRIVATE -fno-semantic-interposition -ffunction-sections
                                           -fdata-sections)
  # GCC would guess at what each shared pointer holds and inline its destructor, tripling some files.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-devirtualize-speculatively>)
  ferry_warnings(${target})
endfunction()

# Gives some sources flags of their own, which the precompiled headers were not built with.
function(ferry_source_flags flags)
  set_property(SOURCE ${ARGN} APPEND PROPERTY COMPILE_OPTIONS ${flags})
  set_property(SOURCE ${ARGN} PROPERTY SKIP_PRECOMPILE_HEADERS ON)
endfunction()

# Makes sources small that spend their code on bookkeeping and messages, and hardly any time.
function(ferry_cold)
  if(NOT TARGET ferry_standard_headers)
    ferry_source_flags($<$<CONFIG:Release>:-Os> ${ARGN})
  endif()
endfunction()

# Gives an installed target one run path, for the build folder too. For a path that it must change
# when installing, CMake leaves empty entries, which load libraries from the working directory.
function(ferry_run_path target)
  set_target_properties(${target} PROPERTIES INSTALL_RPATH "${ARGN}" INSTALL_RPATH_USE_LINK_PATH ON
                                             BUILD_WITH_INSTALL_RPATH ON)
endfunction()

# A library that users link as ferry::NAME. Before 1.0, each minor version has its own ABI.
function(ferry_library target name)
  add_library(${target} ${ARGN})
  add_library(ferry::${name} ALIAS ${target})
  ferry_objects(${target})
  if(NOT TARGET ferry_standard_headers)
    target_precompile_headers(${target} PRIVATE ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/standard_headers.h)
  endif()
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name} VERSION ${PROJECT_VERSION}
                        SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  ferry_run_path(${target} $ORIGIN)
  if(FERRY_INSTALL)
    install(TARGETS ${target} EXPORT ferry COMPONENT ferry)
  endif()
endfunction()

# A module for `plugin_entry`. It has its own copy of what it needs from ferry, and exports only the
# C functions named ferry_*.
function(ferry_module target)
  add_library(${target} MODULE ${ARGN})
  target_link_libraries(${target} PRIVATE ferry_arrays)
  target_link_options(${target} PRIVATE
                      LINKER:--version-script=${CMAKE_CURRENT_FUNCTION_LIST_DIR}/plugin.map)
  if(NOT FERRY_SANITIZE)  # whose functions are in the program
    target_link_options(${target} PRIVATE LINKER:--no-undefined)
  endif()
endfunction()

# One that ships with ferry. Its folder goes on the run path of what links ferry, as that of a
# shared library would.
function(ferry_plugin target)
  ferry_module(${target} ${ARGN})
  ferry_run_path(${target} $ORIGIN)
  add_dependencies(ferry ${target})
  target_link_directories(ferry INTERFACE $<BUILD_INTERFACE:$<TARGET_FILE_DIR:${target}>>)
  if(FERRY_INSTALL)
    target_link_directories(ferry INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_LIBDIR}>)
    string(REPLACE ferry_ "" component ${target})
    install(TARGETS ${target} DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT ${component})
  endif()
endfunction()
