# The jobs that `vramtrace doctor` records. They are built here, since the user may have no nvcc.
set(folder lib/vramtrace/probes)

add_executable(driver_probe driver.cpp)
target_compile_options(driver_probe PRIVATE -O0 -g1 -fno-exceptions)
target_link_libraries(driver_probe PRIVATE cuda_headers ${CMAKE_DL_LIBS})
target_link_options(driver_probe PRIVATE LINKER:--as-needed)
set_target_properties(driver_probe PROPERTIES OUTPUT_NAME driver
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${folder})
configure_file(python.py ${PROJECT_BINARY_DIR}/${folder}/python.py COPYONLY)

install(TARGETS driver_probe DESTINATION ${folder})
install(FILES python.py DESTINATION ${folder})
