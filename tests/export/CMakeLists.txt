add_executable(export_traces traces.cpp)
target_compile_options(export_traces PRIVATE -O0)
target_link_libraries(export_traces PRIVATE trace_builder)

# The readers are Python's, so these tests are too.
vramtrace_python_tests(export_test.py CLASSES
  ExportCsv ExportPerfetto ExportPprofSchema ExportTorchSnapshot ExportCommand)
vramtrace_python_tests(export_test.py CLASSES ExportPprofItself LABELS long)
vramtrace_python_tests(fleets_test.py CLASSES ExportParquet Metrics)
vramtrace_python_tests(fleets_test.py CLASSES LargeParquet MetricsInPrometheus LABELS long)
set_tests_properties(ExportPprofSchema PROPERTIES SKIP_REGULAR_EXPRESSION "OK .skipped=")
