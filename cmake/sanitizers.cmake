set(FERRY_SANITIZE "" CACHE STRING "Sanitizers to build with: address,undefined or thread")
option(FERRY_FUZZ "Build the fuzzers, which need Clang" OFF)

if(FERRY_SANITIZE)
  add_compile_options(-fsanitize=${FERRY_SANITIZE} -fno-sanitize-recover=all -g1)
  add_link_options(-fsanitize=${FERRY_SANITIZE})
endif()
if(FERRY_SANITIZE MATCHES address)
  # GCC defines the second by itself, and Clang does not.
  add_compile_definitions(_GLIBCXX_ASSERTIONS __SANITIZE_ADDRESS__=1)
endif()

# Optimizing instrumented code takes four times as long as compiling it, which only kernels repay.
function(ferry_hot_when_sanitized)
  if(FERRY_SANITIZE)
    set_property(SOURCE ${ARGN} APPEND PROPERTY COMPILE_OPTIONS -O1)
  endif()
endfunction()

# Marks the sources whose branches guide the fuzzers. The kernels' would only slow them down.
function(ferry_fuzzed)
  if(FERRY_FUZZ)
    set_property(SOURCE ${ARGN} APPEND PROPERTY COMPILE_OPTIONS -fsanitize=fuzzer-no-link)
  endif()
endfunction()
