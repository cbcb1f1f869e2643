vramtrace_python_tests(slurm_test.py CLASSES SlurmRanks SlurmSteps SlurmEndings LABELS long)
vramtrace_python_tests(ray_test.py CLASSES RayNodes RayInAScript LABELS long)
