# The CPU time that Linux's control groups allow a process. A container that is held to two CPUs still has every CPU
# of its host in its affinity. This is read at the first large kernel, where no Python may run.

from libc.limits cimport INT_MAX
from libc.math cimport ceil
from libc.stdio cimport FILE, fclose, fgets, fopen, fscanf, snprintf, sscanf
from libc.string cimport strcmp, strlen, strncmp, strrchr, strstr

cdef enum:
    PATH = 4096     # bytes, as the formats below say too


cdef FILE* open_in(const char* folder, const char* name) noexcept nogil:
    cdef char[PATH] path
    return fopen(path, "re") if snprintf(path, PATH, "%s/%s", folder, name) < PATH else NULL


cdef int read_numbers(const char* folder, const char* name, double* first, double* second) noexcept nogil:
    """How many of the two a file starts with."""
    cdef FILE* file = open_in(folder, name)
    if file == NULL:
        return 0
    cdef int count = fscanf(file, "%lf %lf", first, second)
    fclose(file)
    return max(count, 0)


cdef int quota_of(const char* group) noexcept nogil:
    """One group's own limit. For none, version 2 writes "max" and version 1 writes -1."""
    cdef double quota = 0, period = 0, unused
    if not read_numbers(group, "cpu.max", &quota, &period):
        read_numbers(group, "cpu.cfs_quota_us", &quota, &unused)
        read_numbers(group, "cpu.cfs_period_us", &period, &unused)
    return <int>min(ceil(quota / period), INT_MAX) if quota > 0 and period > 0 else INT_MAX


cdef bint lists_cpu(const char* controllers) noexcept nogil:
    cdef char[PATH + 2] enclosed
    snprintf(enclosed, sizeof(enclosed), ",%s,", controllers)
    return strstr(enclosed, ",cpu,") != NULL


cdef bint find_group(const char* process, bint unified, char* group) noexcept nogil:
    """The process's place in version 2's one hierarchy, or else in version 1's hierarchy for the CPU."""
    cdef char[PATH] line, controllers
    cdef bint found = False
    cdef FILE* file = open_in(process, "cgroup")
    if file == NULL:
        return False
    while not found and fgets(line, PATH, file) != NULL:
        if unified:
            found = sscanf(line, "0::%4095[^\n]", group) == 1
        else:
            found = sscanf(line, "%*d:%4095[^:]:%4095[^\n]", controllers, group) == 2 and lists_cpu(controllers)
    fclose(file)
    return found


cdef int quota_under(const char* mount, const char* root, const char* group) noexcept nogil:
    """The least limit of a group and its ancestors, in a mount that shows the hierarchy from ``root`` down."""
    cdef char[PATH] folder
    cdef size_t hidden = strlen(root) if strcmp(root, "/") else 0
    if strncmp(group, root, hidden) or group[hidden] not in b"/\0":
        return INT_MAX
    if snprintf(folder, PATH, "%s%s", mount, group + hidden) >= PATH:
        return INT_MAX
    cdef int least = quota_of(folder)
    while strlen(folder) > strlen(mount):
        strrchr(folder, c"/")[0] = 0
        least = min(least, quota_of(folder))
    return least


cpdef int cpu_quota(const char* process) noexcept nogil:
    """How many CPUs' time, rounded up, is allowed to the process with this folder in /proc; INT_MAX for no limit."""
    cdef char[PATH] line, root, mount, kind, options, group
    cdef int least = INT_MAX
    cdef bint unified
    cdef FILE* mounts = open_in(process, "mountinfo")
    if mounts == NULL:
        return least
    while fgets(line, PATH, mounts) != NULL:
        if strstr(line, " - cgroup") == NULL or sscanf(line, "%*d %*d %*s %4095s %4095s", root, mount) != 2:
            continue
        if sscanf(strstr(line, " - cgroup"), " - %4095s %*s %4095s", kind, options) != 2:
            continue
        unified = strcmp(kind, "cgroup2") == 0
        if (unified or lists_cpu(options)) and find_group(process, unified, group):
            least = min(least, quota_under(mount, root, group))
    fclose(mounts)
    return least
