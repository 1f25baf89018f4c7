# Third-party packages come from the python3 on PATH: activate .venv after `make test`.

py_library(
    name = "tuning",
    srcs = glob(["tuning/**/*.py"]),
    imports = ["."],
)

py_library(
    name = "harness",
    srcs = glob(["algoperf_like/**/*.py"]),
    data = glob(
        ["algoperf_like/**"],
        exclude = ["**/*.py", "**/__pycache__/**"],
    ),
    deps = [":tuning"],
)

py_library(
    name = "workloads",
    srcs = glob(["workloads/**/*.py"]),
    data = glob(
        ["workloads/**"],
        exclude = ["**/*.py", "**/__pycache__/**"],
    ),
    deps = [":harness"],
)

py_library(
    name = "submissions",
    srcs = glob(["submissions/*.py"]),
    data = glob(["submissions/**/*.json"]),
)

py_binary(
    name = "algoperf-like",
    srcs = ["algoperf_like/__main__.py"],
    main = "algoperf_like/__main__.py",
    deps = [":harness", ":submissions", ":workloads"],
)

py_library(
    name = "test_support",
    srcs = glob(
        ["tests/**/*.py", "benchmarks/*.py", "scripts/**/*.py"],
        exclude = ["tests/**/test_*.py"],
    ),
    data = glob(["docs/*.md"]) + ["README.md", "pyproject.toml"],
)

# One test per file. Those that need no JAX are quick: bazel test --test_tag_filters=quick //...
QUICK = glob(["tests/tuning/test_*.py", "tests/records/test_*.py"])

[
    py_test(
        name = path.removesuffix(".py").replace("/", "_"),
        timeout = "short" if path in QUICK else "long",
        srcs = [path, "tests/bazel_main.py"],
        args = [path],
        legacy_create_init = False,
        main = "tests/bazel_main.py",
        tags = ["quick"] if path in QUICK else [],
        deps = [":harness", ":submissions", ":test_support", ":workloads"],
    )
    for path in glob(["tests/**/test_*.py"])
]
