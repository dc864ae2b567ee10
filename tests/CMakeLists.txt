find_package(doctest 2.4 REQUIRED)

add_library(ferry_test_main OBJECT main.cpp)
target_link_libraries(ferry_test_main PUBLIC doctest::doctest)
target_include_directories(ferry_test_main PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(ferry_test_main PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS
                                                  DOCTEST_CONFIG_USE_STD_HEADERS)
# The time goes to compiling the tests, not to running them.
target_compile_options(ferry_test_main PUBLIC -O0)

# ferry_test(NAME SOURCES ... LIBRARIES ...) builds the program test-NAME, which CTest runs as NAME.
function(ferry_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(test-${name} ${arg_SOURCES})
  target_link_libraries(test-${name} PRIVATE ferry_test_main ${arg_LIBRARIES})
  ferry_warnings(test-${name})
  add_test(NAME ${name} COMMAND test-${name})
endfunction()

foreach(layer autograd core backends ops nn models cli)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${layer}/CMakeLists.txt)
    add_subdirectory(${layer})
  endif()
endforeach()
