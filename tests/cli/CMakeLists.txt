find_package(nlohmann_json 3.10 REQUIRED)

ferry_test(cli SOURCES cli_test.cpp LIBRARIES ferry::ferry nlohmann_json::nlohmann_json)
add_dependencies(test-cli ferry_cli ferry-bench)
target_compile_definitions(test-cli PRIVATE FERRY_PROGRAMS="$<TARGET_FILE_DIR:ferry_cli>"
                                            FERRY_FORMAT_1="${CMAKE_CURRENT_SOURCE_DIR}/format-1")
