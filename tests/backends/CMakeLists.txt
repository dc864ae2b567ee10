find_package(Threads REQUIRED)
set(conformance gemm_test.cpp index_test.cpp map_test.cpp reduce_test.cpp scan_test.cpp)
ferry_test(backends ALSO_CUDA SOURCES ${conformance} runtime_test.cpp
                    LIBRARIES ferry::ferry Threads::Threads)
# Their reference loops do real work.
set_source_files_properties(${conformance} PROPERTIES COMPILE_OPTIONS -O1)
