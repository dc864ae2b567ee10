find_package(Threads REQUIRED)
ferry_test(core ALSO_CUDA SOURCES devices_test.cpp state_test.cpp tensor_test.cpp
                LIBRARIES ferry::ferry Threads::Threads)

# mistakes.cpp compiles as it stands. Each of its mistakes must stop the compiler with a message
# that matches the pattern, in GCC's words or Clang's.
add_library(test-no-mistake OBJECT mistakes.cpp)
target_link_libraries(test-no-mistake PRIVATE ferry::ferry)
ferry_warnings(test-no-mistake)

function(ferry_rejects mistake pattern)
  string(TOUPPER ${mistake} macro)
  add_test(NAME rejects-${mistake}
           COMMAND ${CMAKE_CXX_COMPILER} -std=c++23 -fsyntax-only -I${PROJECT_SOURCE_DIR}/src
                   -D${macro} ${CMAKE_CURRENT_SOURCE_DIR}/mistakes.cpp)
  set_tests_properties(rejects-${mistake} PROPERTIES PASS_REGULAR_EXPRESSION "error: [^\n]*(${pattern})"
                                                     ENVIRONMENT LC_ALL=C)
endfunction()

set(unknown "ferry cannot see into this type")
set(copied "deleted (function|copy constructor)[^\n]*Linear")
ferry_rejects(forgotten_member "only 2 names")
ferry_rejects(forgotten_only_member "must name every data member")
ferry_rejects(unknown_member "${unknown}")
ferry_rejects(inherited_list "${unknown}")
ferry_rejects(self_containing_range "${unknown}")
ferry_rejects(copied_layer "${copied}")
ferry_rejects(filled_vector "${copied}|result type must be constructible")
ferry_rejects(moved_const "a const tensor cannot be moved")
ferry_rejects(detached_parameters "a parameter cannot be replaced")
