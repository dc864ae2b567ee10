cmake_minimum_required(VERSION 3.22)
project(ferry VERSION 0.1.0 LANGUAGES CXX)

option(FERRY_NATIVE "Use every vector instruction of the CPU that builds ferry" ON)
option(FERRY_WERROR "Treat warnings in ferry's source as errors" OFF)
option(FERRY_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)

# Turns on the warnings that ferry's own source is held to.
function(ferry_warnings target)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic
                                           $<$<BOOL:${FERRY_WERROR}>:-Werror>)
endfunction()

# Marks the only sources that depend on the instruction set. They say where to fuse a multiply and an
# add, so that an element's value does not depend on which loop the compiler put it in. The attribute
# and initialization warnings are about Eigen's packets.
function(ferry_cpu_kernels)
  set(options -ffp-contract=off -Wno-ignored-attributes)
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    list(APPEND options -Wno-maybe-uninitialized -Wno-uninitialized)
  endif()
  if(FERRY_NATIVE)
    list(APPEND options -march=native)
  endif()
  set_source_files_properties(${ARGN} PROPERTIES COMPILE_OPTIONS "${options}")
endfunction()

include(cmake/cuda.cmake)
include(cmake/sanitizers.cmake)
add_subdirectory(src/ferry)
if(PROJECT_IS_TOP_LEVEL)
  add_subdirectory(benchmarks)
endif()
if(FERRY_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
endif()
