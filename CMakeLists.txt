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

include(cmake/cuda.cmake)
add_subdirectory(src/ferry)
if(EXISTS ${PROJECT_SOURCE_DIR}/benchmarks/CMakeLists.txt)
  add_subdirectory(benchmarks)
endif()
if(FERRY_TESTS AND EXISTS ${PROJECT_SOURCE_DIR}/tests/CMakeLists.txt)
  enable_testing()
  add_subdirectory(tests)
endif()
