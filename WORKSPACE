# Bazel's own tools would download these three repositories. Stand-ins keep the build offline.
load("//:offline.bzl", "stand_in")

stand_in(
    name = "rules_cc",
    file = "cc/defs.bzl",
    native_rules = ["cc_library", "cc_toolchain", "cc_toolchain_suite"],
)

stand_in(
    name = "rules_python",
    file = "python/defs.bzl",
    native_rules = ["py_binary", "py_runtime_pair", "py_test"],
)

stand_in(
    name = "bazel_skylib",
    empty_rules = ["bzl_library"],
    file = "./bzl_library.bzl",
)
