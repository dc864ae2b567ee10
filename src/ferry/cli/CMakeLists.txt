find_package(CLI11 2.1 REQUIRED)

add_executable(ferry_cli commands.cpp main.cpp progress.cpp)
set_target_properties(ferry_cli PROPERTIES OUTPUT_NAME ferry)
target_compile_definitions(ferry_cli PRIVATE FERRY_VERSION="${PROJECT_VERSION}")
target_link_libraries(ferry_cli PRIVATE ferry::models CLI11::CLI11)
ferry_warnings(ferry_cli)
# Reading flags takes no time, and optimizing CLI11 takes much.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)

if(FERRY_INSTALL)
  file(RELATIVE_PATH libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  ferry_run_path(ferry_cli $ORIGIN/${libraries} $ORIGIN/../lib)
  install(TARGETS ferry_cli COMPONENT ferry)
endif()
