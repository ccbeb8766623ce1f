revision: released
attempt: 1
keepInterface: true
unloadFirst: true
models:
  - name: m
    uri: http://127.0.0.1:39679/2db7a99709dd197b381981fcadef3c6afd87237d86a0888be21697f1f2b892a2.onnx
    sha256: 2db7a99709dd197b381981fcadef3c6afd87237d86a0888be21697f1f2b892a2
    engine: tract
    check:
      uri: http://127.0.0.1:39679/d26010e7d0ba93fdc8aead9e3e48a10a35d277368b6247fe17e9e0b947ea227b.npz
      sha256: d26010e7d0ba93fdc8aead9e3e48a10a35d277368b6247fe17e9e0b947ea227b
      tolerance: 0.001
