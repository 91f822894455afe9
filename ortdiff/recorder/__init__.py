"""Record what an application gives to ONNX Runtime and what it gets back, and read such a recording.

Two recorders run inside applications: `recorder.js` in a page, and `hook/sitecustomize.py` in a Python program. Both
send the messages of `messages.py`, which `writer.py` turns into the folder that `folder.py` reads.
"""
