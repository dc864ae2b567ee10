find_package(Threads REQUIRED)
set(conformance gemm_test.cpp index_test.cpp map_test.cpp reduce_test.cpp scan_test.cpp)
ferry_test(backends ALSO_CUDA SOURCES ${conformance} relief_test.cpp runtime_test.cpp
                            single_sequence_test.cpp
                    LIBRARIES ferry::ferry Threads::Threads)
# The run above takes the best that this CPU has. A set that it lacks is refused, and so skipped.
set(lesser_sets ${FERRY_INSTRUCTION_SETS})
list(POP_FRONT lesser_sets)
foreach(set IN LISTS lesser_sets)
  add_test(NAME ${set}.backends COMMAND test-backends)
  set_tests_properties(${set}.backends PROPERTIES ENVIRONMENT "FERRY_CPU=${set};FERRY_TEST_DEVICE=cpu"
                                                  SKIP_REGULAR_EXPRESSION "this CPU has only")
endforeach()
# Their reference loops do real work.
ferry_source_flags(-O1 ${conformance})
