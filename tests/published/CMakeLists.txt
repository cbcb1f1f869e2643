vramtrace_python_tests(published_test.py CLASSES PublishedFigures)
vramtrace_python_tests(published_test.py CLASSES PublishedCompiledFigures PublishedModelFigures
                       LABELS long)
