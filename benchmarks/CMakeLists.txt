find_package(CLI11 2.1 REQUIRED)

add_executable(ferry-bench main.cpp workloads.cpp)
target_link_libraries(ferry-bench PRIVATE ferry::models CLI11::CLI11)
ferry_warnings(ferry-bench)
