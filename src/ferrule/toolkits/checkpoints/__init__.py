"""Checkpoints: what a command changed in its workspace, kept so that a rewind can take it back.

The workspace is scanned before and after each command. Only a file whose size or times differ is read again, and
its content is stored once, by hash. What differs between the two scans is the command's work. What differs
between commands is somebody else's, and no rewind touches it.

`scanning` reads the workspace, `store` keeps the copies, `space` bounds them, and `recording` is what a tool
calls. `toolkits/files/undo.py` puts files back.
"""
