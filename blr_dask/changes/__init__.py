"""Which rows of a source are new. The fit, the forward evaluation, the gate and `rows: new` all ask here.

A row is known by a hash of its values (`hashes`), so it stays the same row wherever it is moved. A manifest lists
a source's rows at one moment (`manifest`), and two manifests have one difference (`difference`).
"""
