set(FERRY_SANITIZE "" CACHE STRING "Sanitizers to build with: address,undefined or thread")
option(FERRY_FUZZ "Build the fuzzers, which need Clang" OFF)

if(FERRY_SANITIZE)
  add_compile_options(-fsanitize=${FERRY_SANITIZE} -fno-sanitize-recover=all -g1)
  add_link_options(-fsanitize=${FERRY_SANITIZE})
endif()
if(CMAKE_BUILD_TYPE STREQUAL Sanitized)
  # Such a build is not optimized, and spends most of its time on the standard headers. So all
  # targets share one parse of them, and for that all have the flags that some would add.
  add_compile_options(-fPIC -fno-semantic-interposition -pthread)
  file(CONFIGURE OUTPUT standard_headers.cc CONTENT "")
  add_library(ferry_standard_headers OBJECT ${PROJECT_BINARY_DIR}/standard_headers.cc)
  target_precompile_headers(ferry_standard_headers PRIVATE ${CMAKE_CURRENT_LIST_DIR}/standard_headers.h)
endif()
if(FERRY_SANITIZE MATCHES address)
  # GCC defines the second by itself, and Clang does not.
  add_compile_definitions(_GLIBCXX_ASSERTIONS __SANITIZE_ADDRESS__=1)
endif()

# Optimizing instrumented code takes four times as long as compiling it, which only kernels repay.
function(ferry_hot_when_sanitized)
  if(FERRY_SANITIZE)
    ferry_source_flags(-O1 ${ARGN})
  endif()
endfunction()

# Marks the sources whose branches guide the fuzzers. The kernels' would only slow them down.
function(ferry_fuzzed)
  if(FERRY_FUZZ)
    ferry_source_flags(-fsanitize=fuzzer-no-link ${ARGN})
  endif()
endfunction()
