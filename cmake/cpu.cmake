# Builds the CPU's kernels once for each instruction set. backends/cpu/instruction_sets.cpp picks one
# at run time, and tests for the features that are named here.
option(FERRY_NATIVE "Build only the kernels that this machine would pick, which is quicker" OFF)

set(ferry_flags_baseline "")
# PREFETCHW takes a line from the other cores ahead of a store. It needs no test: Haswell, which
# alone has AVX2 without it, ignores it.
set(ferry_flags_avx2 -mavx2 -mfma -mbmi2 -mprfchw)
set(ferry_flags_avx512 ${ferry_flags_avx2} -mavx512f -mavx512dq -mavx512bw -mavx512vl)

set(FERRY_INSTRUCTION_SETS baseline)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  if(FERRY_NATIVE OR FERRY_SANITIZE)
    execute_process(COMMAND ${CMAKE_CXX_COMPILER} -march=native -dM -E -xc++ /dev/null
                    OUTPUT_VARIABLE native COMMAND_ERROR_IS_FATAL ANY)
    if(native MATCHES __AVX512VL__)
      set(FERRY_INSTRUCTION_SETS avx512)
    elseif(native MATCHES __AVX2__)
      set(FERRY_INSTRUCTION_SETS avx2)
    endif()
  else()
    set(FERRY_INSTRUCTION_SETS avx512 avx2 baseline)
  endif()
endif()

# Code on packets says where to fuse a multiply and an add, so that an element's value does not
# depend on which loop the compiler put it in. The warnings are about Eigen's packets.
set(ferry_packet_flags -ffp-contract=off -Wno-ignored-attributes)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  list(APPEND ferry_packet_flags -Wno-maybe-uninitialized -Wno-uninitialized -fno-gnu-unique)
  # A second vector loop for what the first leaves over gains nothing, and takes room. So do copies
  # for constant arguments and for a stride of 1, which the kernels make themselves where it pays.
  list(APPEND ferry_packet_flags --param=vect-epilogues-nomask=0 -fno-ipa-cp-clone
              -fno-version-loops-for-strides)
  # This pass would add up the addresses of a tile's rows at every step, where one load can index.
  list(APPEND ferry_packet_flags -fno-tree-slsr)
endif()

# The linker keeps one copy of each inline function, and might give baseline code a copy with AVX-512
# in it. So each build becomes one object, in which every symbol but its entry is local.
function(ferry_add_cpu_kernels library)
  foreach(set IN LISTS FERRY_INSTRUCTION_SETS)
    set(target ferry_cpu_${set})
    add_library(${target} OBJECT ${ARGN})
    ferry_objects(${target})
    target_link_libraries(${target} PRIVATE ferry::autograd Eigen3::Eigen)
    target_compile_definitions(${target} PRIVATE FERRY_MAKE_BACKEND=${target})
    target_compile_options(${target} PRIVATE ${ferry_flags_${set}} ${ferry_packet_flags} -fno-lto)
    set_property(SOURCE backends/cpu/instruction_sets.cpp APPEND
                 PROPERTY COMPILE_DEFINITIONS FERRY_HAS_${set})
    if(FERRY_SANITIZE)  # which takes local copies of a global for a fault, and has only one set
      target_sources(${library} PRIVATE $<TARGET_OBJECTS:${target}>)
      return()
    endif()
    # Unoptimized, a packet's every operator is a call, and a debug build could train nothing.
    target_compile_options(${target} PRIVATE -O3)
    list(GET FERRY_INSTRUCTION_SETS 0 first)
    if(NOT set STREQUAL first)  # the linter need not read one source three times
      set_target_properties(${target} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
    endif()

    set(object ${CMAKE_CURRENT_BINARY_DIR}/${target}$<CONFIG>.o)
    add_custom_command(
      OUTPUT ${object} DEPENDS ${target} $<TARGET_OBJECTS:${target}> COMMAND_EXPAND_LISTS VERBATIM
      COMMAND ${CMAKE_LINKER} -r -o ${object} $<TARGET_OBJECTS:${target}>
      COMMAND ${CMAKE_OBJCOPY} --remove-section=.group --keep-global-symbol=${target} ${object})
    target_sources(${library} PRIVATE ${object})
  endforeach()
endfunction()
