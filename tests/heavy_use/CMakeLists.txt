vramtrace_python_tests(evidence_test.py CLASSES IncompleteTraces CrowdedStacks TorchCrowdedStacks
                       EditedSources SharedReports)
vramtrace_python_tests(launcher_test.py CLASSES EndOfTheLauncher ForeignChildren Workers TypedBack)
vramtrace_python_tests(launcher_test.py CLASSES MuslChildren)
set_tests_properties(MuslChildren PROPERTIES SKIP_REGULAR_EXPRESSION "OK .skipped=")
