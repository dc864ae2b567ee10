ferry_test(ops ALSO_CUDA SOURCES gradients_test.cpp graphs_test.cpp values_test.cpp
               LIBRARIES ferry::ferry)
