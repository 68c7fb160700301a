"""The sandbox in which commands and Python code run.

A `workspace` starts each process. `layout` says which paths it sees, with help from `pythons`, `toolchains`,
`repository` and `secret_files`. `bubblewrap` enforces that on Linux, and `seatbelt` on macOS. A `session`'s
commands share a /tmp and a `loopback`, and reach allowed hosts through the `proxy`.
"""
