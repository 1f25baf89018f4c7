"""A repository with one .bzl file, whose rules are Bazel's native ones or do nothing."""

def _stand_in(ctx):
    lines = ["def {0}(**kwargs): native.{0}(**kwargs)".format(r) for r in ctx.attr.native_rules]
    lines += ["def {0}(**kwargs): pass".format(r) for r in ctx.attr.empty_rules]
    ctx.file(ctx.attr.file, "\n".join(lines) + "\n")
    ctx.file(ctx.attr.file.rpartition("/")[0] + "/BUILD")

stand_in = repository_rule(
    _stand_in,
    attrs = {
        "empty_rules": attr.string_list(),
        "file": attr.string(),
        "native_rules": attr.string_list(),
    },
)
