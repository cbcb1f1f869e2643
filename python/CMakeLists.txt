# pip installs the package for its own Python. This copy is for every other: with its folder on
# PYTHONPATH, pytest finds the plugin too. `vramtrace export` runs the writer of Parquet from here.
set(home ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/vramtrace/python)
set(info ${home}/vramtrace-${PROJECT_VERSION}.dist-info)

file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
     vramtrace/*.py vramtrace/py.typed)
foreach(file ${files})
  add_custom_command(OUTPUT ${home}/${file} DEPENDS ${file} VERBATIM
    COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_CURRENT_SOURCE_DIR}/${file} ${home}/${file})
  list(APPEND copies ${home}/${file})
endforeach()
add_custom_target(python_package ALL DEPENDS ${copies})
add_dependencies(vramtrace python_package)

file(CONFIGURE OUTPUT ${info}/METADATA
     CONTENT "Metadata-Version: 2.1\nName: vramtrace\nVersion: ${PROJECT_VERSION}\n")
file(CONFIGURE OUTPUT ${info}/entry_points.txt
     CONTENT "[pytest11]\nvramtrace = vramtrace.pytest_plugin\n")

install(DIRECTORY ${home} DESTINATION lib/vramtrace PATTERN __pycache__ EXCLUDE)
