vramtrace_python_tests(marks_test.py CLASSES Scopes TorchScopes TorchMarkedTrial
                       ReportObjects HeaderInC OwnPools)
vramtrace_python_tests(plugin_test.py CLASSES PluginLimits PluginLaunch TorchPlugin)
vramtrace_python_tests(plugin_test.py CLASSES PluginOnOldestPython LABELS long)
vramtrace_python_tests(magic_test.py CLASSES TorchMagic)
set_property(TEST HeaderInC APPEND PROPERTY ENVIRONMENT C_COMPILER=${CMAKE_C_COMPILER})
