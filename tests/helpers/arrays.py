"""Arrays of libraries that vicinal does not know."""


class OnlyDLPack:
    """An array of an unknown library, which offers nothing but the DLPack protocol."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__
