ferry_test(ops ALSO_CUDA SOURCES gradients_test.cpp values_test.cpp LIBRARIES ferry::ferry)
