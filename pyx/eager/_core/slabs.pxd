# Makes a class without garbage collection, and its extension subclasses, allocate from slabs.
# It must be called before the class has instances.
cdef void use_slabs(type cls) noexcept
