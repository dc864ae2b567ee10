# The engine stands alone: this links nothing else of ferry's.
find_package(Threads REQUIRED)
ferry_test(autograd SOURCES engine_test.cpp LIBRARIES ferry::autograd Threads::Threads)
