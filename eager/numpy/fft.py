"""``numpy.fft``, for tensors and lists of them too."""

from eager.numpy import _namespace

__getattr__, __dir__ = _namespace.mirror("numpy.fft", globals())
