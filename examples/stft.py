"""The short-time Fourier transform with `unfold`, and its inverse by overlap-add with `fold`."""

import numpy as np

import warpfold as wf


def framing(window, hop):
    """Frames are centred on every `hop`-th sample. Channels last puts each frame in a row."""
    return {"kernel_size": (len(window),), "stride": hop, "padding": len(window) // 2, "channels_last": True}


def stft(signal, window, hop):
    """(samples,) to (frames, frequencies)."""
    return np.fft.rfft(wf.unfold(signal, border="reflect", **framing(window, hop)) * window)


def inverse_stft(spectra, window, hop, samples):
    frames = np.fft.irfft(spectra, len(window)) * window
    weights = np.broadcast_to(window**2, frames.shape)
    signal, total = (wf.fold(each, (samples,), **framing(window, hop)) for each in (frames, weights))
    return (signal / total)[:, 0]


if __name__ == "__main__":
    chirp, hann = np.sin(np.linspace(0, 100, 16_000) ** 2), np.hanning(513)[:-1]
    spectra = stft(chirp, hann, hop=128)
    print(spectra.shape, "round trip error", np.abs(inverse_stft(spectra, hann, 128, len(chirp)) - chirp).max())
