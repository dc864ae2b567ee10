find_package(Threads REQUIRED)
ferry_test(backends SOURCES conformance_test.cpp runtime_test.cpp
                    LIBRARIES ferry::ferry Threads::Threads)
# Its reference loops do real work.
set_source_files_properties(conformance_test.cpp PROPERTIES COMPILE_OPTIONS -O1)
