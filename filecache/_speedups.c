/* The optional accelerator. It confirms a hit, and hands all else to Python. It also has two
 * things that Python cannot do well: an audit hook, and a read that risks no lock.
 *
 * It knows nothing of dependencies. After a hit of its own, `_cache/fetch.py` leaves a *fast path*
 * on the entry: a tuple that says what must be so for the same value to be served again.
 * `_files/freshness.py` has `moved` in pure Python.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <structmember.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#ifdef __APPLE__
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

enum { STAT_KEY_SIZE = 5 };
enum { GENERATION, VALUE, DEPS, TICKS, STAT_KEYS, SNAPSHOTS, QUEUE, FAST_PATH_SIZE }; /* A fast path's parts. */
enum { POLLED, TAG, NEWS, HEARD, CWD, WATCH_SET, QUEUE_SIZE };    /* Those of its queue. */

static PyObject *s_calls, *s_is_open, *s_os, *s_stat;

static int
is_tuple(PyObject *object, Py_ssize_t size)
{
    if (PyTuple_Check(object) && (size < 0 || PyTuple_GET_SIZE(object) == size))
        return 1;
    PyErr_SetString(PyExc_SystemError, "filecache: a tuple has the wrong shape");
    return 0;
}

/* ---- Comparing stat keys ---- */

typedef struct {
    const char *path;
    PyObject *encoded; /* What holds the path, unless it is ASCII. */
    int has_moved, is_whole;
    long type; /* Unless the whole stat key counts. See `PathKey` in freshness.py. */
    unsigned long long stat_key[STAT_KEY_SIZE];
} PathKey;

static int
unpack(PyObject *pair, PathKey *keyed)
{
    if (!is_tuple(pair, 2))
        return 0;
    PyObject *path = PyTuple_GET_ITEM(pair, 0), *stat_key = PyTuple_GET_ITEM(pair, 1);
    if (PyUnicode_Check(path) && PyUnicode_IS_COMPACT_ASCII(path))
        keyed->path = PyUnicode_DATA(path);
    else if (PyUnicode_FSConverter(path, &keyed->encoded))
        keyed->path = PyBytes_AS_STRING(keyed->encoded);
    else
        return 0;
    if (!(keyed->is_whole = !PyLong_Check(stat_key)))
        return (keyed->type = PyLong_AsLong(stat_key)) != -1 || !PyErr_Occurred();
    if (!is_tuple(stat_key, STAT_KEY_SIZE))
        return 0;
    for (int i = 0; i < STAT_KEY_SIZE; i++)
        keyed->stat_key[i] = PyLong_AsUnsignedLongLongMask(PyTuple_GET_ITEM(stat_key, i));
    return !PyErr_Occurred();
}

static unsigned long long
nanoseconds(struct timespec time)
{
    return (unsigned long long)time.tv_sec * 1000000000 + (unsigned long long)time.tv_nsec;
}

static int
has_moved(const PathKey *keyed)
{
    struct stat st;
    const long type = keyed->type < 0 ? ~keyed->type : keyed->type;
    if ((keyed->type < 0 ? lstat : stat)(keyed->path, &st) != 0)
        return keyed->is_whole || type || errno != ENOENT;
    if (!keyed->is_whole)
        return (st.st_mode & S_IFMT) != type;
    unsigned long long now[STAT_KEY_SIZE] = {nanoseconds(st.st_mtim), st.st_size, st.st_ino,
                                         nanoseconds(st.st_ctim), st.st_dev};
    return memcmp(now, keyed->stat_key, sizeof now) != 0;
}

/* Return how many have moved, or -1. With no list for the indexes, stop at the first. */
static Py_ssize_t
sweep(PyObject *pairs, PyObject *indexes)
{
    if (!is_tuple(pairs, -1))
        return -1;
    Py_ssize_t size = PyTuple_GET_SIZE(pairs), ready = 0, count = 0;
    PathKey one = {0}, *all = size > 1 ? PyMem_Calloc(size, sizeof *all) : &one;
    if (all == NULL) {
        PyErr_NoMemory();
        return -1;
    }
    while (ready < size && unpack(PyTuple_GET_ITEM(pairs, ready), &all[ready]))
        ready++;
    if (ready == size && size > 0) {
        /* Once for all of them: beside a busy thread, each return to the GIL takes 5 ms. */
        Py_BEGIN_ALLOW_THREADS
        for (Py_ssize_t i = 0; i < size && (indexes || !count); i++)
            count += all[i].has_moved = has_moved(&all[i]);
        Py_END_ALLOW_THREADS
    }
    int has_failed = ready < size;
    for (Py_ssize_t i = 0; i < size; i++) {
        if (indexes && all[i].has_moved && !has_failed) {
            PyObject *index = PyLong_FromSsize_t(i);
            has_failed = index == NULL || PyList_Append(indexes, index) < 0;
            Py_XDECREF(index);
        }
        Py_XDECREF(all[i].encoded);
    }
    if (all != &one)
        PyMem_Free(all);
    return has_failed ? -1 : count;
}

static PyObject *
moved(PyObject *Py_UNUSED(module), PyObject *pairs)
{
    PyObject *indexes = PyList_New(0);
    if (indexes != NULL && sweep(pairs, indexes) < 0)
        Py_CLEAR(indexes);
    return indexes;
}

/* ---- Checking a `Snapshot`. Each gives 1 if it holds, 0 if Python must decide, or -1. ---- */

enum { FUNCTION, ARGS, EXPECTED, HAS_WEAK_OWNER, IS_WEAKLY_EXPECTED, IS_LIKE, LOOKUP_SIZE };

static int
lookup_holds(PyObject *lookup)
{
    if (!is_tuple(lookup, LOOKUP_SIZE) || !is_tuple(PyTuple_GET_ITEM(lookup, ARGS), -1))
        return -1;
    PyObject *const *part = &PyTuple_GET_ITEM(lookup, 0), *args[3] = {0}, *owner = NULL;
    const Py_ssize_t count = Py_MIN(PyTuple_GET_SIZE(part[ARGS]), 3);
    memcpy(args, &PyTuple_GET_ITEM(part[ARGS], 0), count * sizeof *args);
    if (part[HAS_WEAK_OWNER] == Py_True && !(args[0] = owner = PyObject_CallNoArgs(args[0])))
        return -1;
    PyObject *found = owner == Py_None ? NULL : PyObject_Vectorcall(part[FUNCTION], args, count, NULL);
    int result = owner == Py_None ? 1 : found == NULL ? -1 : found == part[EXPECTED];
    if (result == 0 && part[IS_WEAKLY_EXPECTED] == Py_True) {
        PyObject *expected = PyObject_CallNoArgs(part[EXPECTED]);
        result = expected == NULL ? -1 : expected == found && found != Py_None;
        Py_XDECREF(expected);
    }
    else if (result == 0 && Py_IS_TYPE(found, Py_TYPE(part[EXPECTED])) &&
             (PyUnicode_CheckExact(found) || PyBytes_CheckExact(found)))
        result = PyObject_RichCompareBool(found, part[EXPECTED], Py_EQ);
    Py_XDECREF(owner);
    Py_XDECREF(found);
    return result;
}

static int
content_holds(PyObject *content, uint64_t *version)
{
    if (!is_tuple(content, 3) || !is_tuple(PyTuple_GET_ITEM(content, 2), -1))
        return -1;
    PyObject *container = PyTuple_GET_ITEM(content, 0), *key, *value;
#if PY_VERSION_HEX < 0x030C0000
    if (PyDict_Check(container) && *version && *version == ((PyDictObject *)container)->ma_version_tag)
        return 1;
#endif
    PyObject *const *items = &PyTuple_GET_ITEM(PyTuple_GET_ITEM(content, 2), 0);
    const Py_ssize_t count = PyTuple_GET_SIZE(PyTuple_GET_ITEM(content, 2));
    const Py_ssize_t size = PyLong_AsSsize_t(PyTuple_GET_ITEM(content, 1));
    Py_ssize_t i = 0, at = 0;
    if (PyList_Check(container))
        return PyList_GET_SIZE(container) == size && count <= size &&
               (!count || !memcmp(&PyList_GET_ITEM(container, 0), items, count * sizeof *items));
    if (PyDict_Check(container)) {
        while (i + 1 < count && PyDict_Next(container, &at, &key, &value) && key == items[i] &&
               value == items[i + 1])
            i += 2;
        if (i != count || PyDict_GET_SIZE(container) != size)
            return 0;
#if PY_VERSION_HEX < 0x030C0000
        *version = ((PyDictObject *)container)->ma_version_tag;
#endif
        return 1;
    }
    PyObject *iterator = PyObject_Size(container) == size ? PyObject_GetIter(container) : NULL;
    for (value = NULL; iterator && i < count && (value = PyIter_Next(iterator)) == items[i]; i++)
        Py_CLEAR(value);
    Py_XDECREF(value);
    Py_XDECREF(iterator);
    return PyErr_Occurred() ? -1 : iterator && i == count;
}

static int
snapshot_holds(PyObject *snapshot)
{
    if (!is_tuple(snapshot, 4))
        return -1;
    PyObject *lookups = PyTuple_GET_ITEM(snapshot, 0), *contents = PyTuple_GET_ITEM(snapshot, 1);
    uint64_t *versions = (uint64_t *)PyByteArray_AS_STRING(PyTuple_GET_ITEM(snapshot, 2));
    int result = is_tuple(lookups, -1) && is_tuple(contents, -1) ? 1 : -1;
    for (Py_ssize_t i = 0; result == 1 && i < PyTuple_GET_SIZE(lookups); i++)
        result = lookup_holds(PyTuple_GET_ITEM(lookups, i));
    for (Py_ssize_t i = 0; result == 1 && i < PyTuple_GET_SIZE(contents); i++)
        result = content_holds(PyTuple_GET_ITEM(contents, i), &versions[i]);
    return result;
}

static PyObject *
holds_snapshot(PyObject *Py_UNUSED(module), PyObject *snapshot)
{
    const int result = snapshot_holds(snapshot);
    return result < 0 ? NULL : PyBool_FromLong(result);
}

/* ---- Asking the kernel's queue, as `WatchSet.is_current` does ---- */

static int
is_quiet(PyObject *queue)
{
#ifdef F_GETSIG
    struct pollfd polled[3];
    char cwd[PATH_MAX];
    if (!is_tuple(queue, QUEUE_SIZE))
        return -1;
    PyObject *const *part = &PyTuple_GET_ITEM(queue, 0);
    if (!PyBytes_Check(part[POLLED]) || PyBytes_GET_SIZE(part[POLLED]) != sizeof polled ||
        !PyMemoryView_Check(part[NEWS]) || !PyBytes_Check(part[CWD]))
        return 0;
    PyObject *watch_set = PyObject_CallNoArgs(part[WATCH_SET]); /* A weak reference. */
    if (!watch_set)
        return -1;
    const int is_alive = watch_set != Py_None;
    Py_DECREF(watch_set);
    if (!is_alive)
        return 0;
    memcpy(polled, PyBytes_AS_STRING(part[POLLED]), sizeof polled);
    /* In this order: a thread that has emptied the queue has zeroed the count of news. */
    const long long *news = PyMemoryView_GET_BUFFER(part[NEWS])->buf;
    if (!*news || poll(polled, 3, 0) || fcntl(polled[2].fd, F_GETSIG) != PyLong_AsLong(part[TAG]) ||
        *news != PyLong_AsLongLong(part[HEARD]))
        return 0;
    const char *expected = PyBytes_AS_STRING(part[CWD]);
    return !*expected || (getcwd(cwd, sizeof cwd) && strcmp(cwd, expected) == 0);
#else
    return 0;
#endif
}

/* ---- What a call of a loader goes to first ---- */

/* What `fetch.py` gives each one, in this order. The last four are descriptors of slots. */
typedef struct {
    PyObject *fetch, *key_of, *slots, *block, *recording, *on_error, *generations;
    PyObject *freshness, *os, *os_names, *real_stat, *stand_in;
    PyObject *entry, *used, *fast_path, *current;
} Given;

typedef struct {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    PyObject *given;
} FastPath;

/* Where `owner` keeps one of its `__slots__`. A lookup by name would add a tenth to a hit. */
static PyObject **
field(PyObject *owner, PyObject *descriptor)
{
    static PyObject *nothing;
    if (owner == NULL || !Py_IS_TYPE(owner, PyDescr_TYPE(descriptor)))
        return &nothing;
    return (PyObject **)((char *)owner + ((PyMemberDescrObject *)descriptor)->d_member->offset);
}

static PyObject *
context_value(PyObject *variable)
{
    PyObject *value = NULL;
    return PyContextVar_Get(variable, NULL, &value) < 0 ? NULL : value;
}

/* Tell whether nothing is going on that only Python can honour, such as a mock of `os.stat`. */
static int
is_plain(const Given *given)
{
    PyObject *block = context_value(given->block);
    Py_XDECREF(block);
    PyObject *stat = PyDict_GetItemWithError(given->os_names, s_stat);
    return block == Py_None && PyDict_GetItemWithError(given->freshness, s_os) == given->os &&
           (stat == given->real_stat || stat == PyList_GET_ITEM(given->stand_in, 0));
}

static int
holds(const Given *given, PyObject *const *fast_path)
{
    if (*field(given->generations, given->current) != fast_path[GENERATION] || !is_tuple(fast_path[STAT_KEYS], -1))
        return 0;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(fast_path[STAT_KEYS]); i++)
        if (sweep(PyTuple_GET_ITEM(fast_path[STAT_KEYS], i), NULL) != 0)
            return 0;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(fast_path[SNAPSHOTS]); i++)
        if (snapshot_holds(PyTuple_GET_ITEM(fast_path[SNAPSHOTS], i)) != 1)
            return 0;
    return fast_path[QUEUE] == Py_None || is_quiet(fast_path[QUEUE]) == 1;
}

/* Count the hit, and make an outer load rest on it, as `serve` does. */
static int
count_hit(const Given *given, PyObject *const *fast_path, PyObject *slot, PyObject *outer)
{
    PyObject *tick = PyIter_Next(fast_path[TICKS]), **used = field(slot, given->used);
    if (tick == NULL)
        return 0;
    Py_XSETREF(*used, tick);
    if (outer == Py_None)
        return 1;
    PyObject *is_open = PyObject_GetAttr(outer, s_is_open);
    PyObject *calls = is_open == Py_True ? PyObject_GetAttr(outer, s_calls) : NULL;
    int result = calls ? PyObject_SetItem(calls, fast_path[DEPS], slot) == 0 : is_open == Py_False;
    Py_XDECREF(is_open);
    Py_XDECREF(calls);
    return result;
}

/* Return the value. NULL with no error set means that Python must decide. */
static PyObject *
hit(const Given *given, PyObject *key, PyObject *outer)
{
    PyObject *value = NULL, *slot = NULL, *reference = PyDict_GetItemWithError(given->slots, key);
    if (reference == NULL) {
        if (PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_TypeError))
            PyErr_Clear(); /* Python says which argument cannot be hashed. */
        return NULL;
    }
#if PY_VERSION_HEX < 0x030D0000
    slot = Py_XNewRef(PyWeakref_GetObject(reference));
#else
    PyWeakref_GetRef(reference, &slot);
#endif
    PyObject *fast_path = Py_XNewRef(*field(*field(slot, given->entry), given->fast_path));
    if (fast_path && fast_path != Py_None && is_tuple(fast_path, FAST_PATH_SIZE)) {
        PyObject *const *parts = &PyTuple_GET_ITEM(fast_path, 0);
        if ((outer == Py_None || parts[DEPS] != Py_None) && holds(given, parts) &&
            count_hit(given, parts, slot, outer))
            value = Py_NewRef(parts[VALUE]);
    }
    Py_XDECREF(slot);
    Py_XDECREF(fast_path);
    return value;
}

/* Call `fetch(key, *args, **kwargs)`. With False for the key, it makes one. */
static PyObject *
ask_python(PyObject *fetch, PyObject *key, PyObject *const *args, size_t flags, PyObject *names)
{
    PyObject *bound = PyMethod_New(fetch, key);
    PyObject *value = bound ? PyObject_Vectorcall(bound, args, flags, names) : NULL;
    Py_XDECREF(bound);
    return value;
}

static PyObject *
fast_call(PyObject *self, PyObject *const *args, size_t flags, PyObject *names)
{
    const Given *given = (Given *)&PyTuple_GET_ITEM(((FastPath *)self)->given, 0);
    if (!is_plain(given))
        return PyErr_Occurred() ? NULL : ask_python(given->fetch, Py_False, args, flags, names);
    PyObject *outer = context_value(given->recording), *key = NULL;
    PyObject *key_of = Py_NewRef(PyList_GET_ITEM(given->key_of, 0));
    if (outer != NULL && key_of != Py_None)
        key = PyObject_Vectorcall(key_of, args, flags, names);
    else if (outer != NULL) /* It takes no arguments. If it got some, Python says so. */
        key = PyVectorcall_NARGS(flags) || names ? Py_NewRef(Py_False) : PyTuple_New(0);
    PyObject *value = key ? hit(given, key, outer) : NULL;
    if (value == NULL && !PyErr_Occurred()) {
        value = ask_python(given->fetch, key, args, flags, names);
    }
    else if (value == NULL) { /* An outer loader may swallow this, and must not be cached then. */
        PyObject *kind, *error, *traceback;
        PyErr_Fetch(&kind, &error, &traceback);
        PyObject *done = PyObject_CallNoArgs(given->on_error);
        if (done != NULL) {
            Py_DECREF(done);
            PyErr_Restore(kind, error, traceback);
        }
        else {
            Py_XDECREF(kind);
            Py_XDECREF(error);
            Py_XDECREF(traceback);
        }
    }
    Py_XDECREF(outer);
    Py_DECREF(key_of);
    Py_XDECREF(key);
    return value;
}

static PyObject *
fast_new(PyTypeObject *type, PyObject *given, PyObject *Py_UNUSED(keywords))
{
    if (!is_tuple(given, sizeof(Given) / sizeof(PyObject *)))
        return NULL;
    FastPath *self = (FastPath *)type->tp_alloc(type, 0);
    if (self != NULL) {
        self->vectorcall = fast_call;
        self->given = Py_NewRef(given);
    }
    return (PyObject *)self;
}

/* To `inspect` and its like, it is the method that pure Python has in its place. */
static PyObject *
fast_getattro(PyObject *self, PyObject *name)
{
    PyObject *twin = PyMethod_New(PyTuple_GET_ITEM(((FastPath *)self)->given, 0), Py_False);
    PyObject *value = twin ? PyObject_GetAttr(twin, name) : NULL;
    Py_XDECREF(twin);
    return value;
}

static int
fast_traverse(PyObject *self, visitproc visit, void *arg)
{
    Py_VISIT(((FastPath *)self)->given);
    return 0;
}

static void
fast_dealloc(PyObject *self)
{
    PyObject_GC_UnTrack(self);
    Py_XDECREF(((FastPath *)self)->given);
    Py_TYPE(self)->tp_free(self);
}

static PyTypeObject FastPathType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "filecache._speedups.FastPath",
    .tp_basicsize = sizeof(FastPath),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_vectorcall_offset = offsetof(FastPath, vectorcall),
    .tp_call = PyVectorcall_Call,
    .tp_getattro = fast_getattro,
    .tp_new = fast_new,
    .tp_traverse = fast_traverse,
    .tp_dealloc = fast_dealloc,
};

/* Let `instance.loader()` skip `__get__`, as it does for a function. */
static PyObject *
bind_as_function(PyObject *Py_UNUSED(module), PyObject *type)
{
    if (PyType_Check(type))
        ((PyTypeObject *)type)->tp_flags |= Py_TPFLAGS_METHOD_DESCRIPTOR;
    Py_RETURN_NONE;
}

/* ---- Reading a file in a thread with descriptors of its own, whose close drops no lock ---- */

#ifdef SYS_close_range
typedef struct {
    char *path, *buffer;
    unsigned long long device, inode;
    Py_ssize_t size, offset, count;
    int error;
} Reading;

static void *
read_in_thread(void *given)
{
    Reading *job = given;
    struct stat st;
    /* The flag is CLOSE_RANGE_UNSHARE: it leaves this thread a new, empty table. */
    int file = syscall(SYS_close_range, 0, ~0U, 2) ? -1 : open(job->path, O_RDONLY | O_NONBLOCK);
    errno = file < 0 ? errno : ESTALE;
    if (file >= 0 && !fstat(file, &st) && st.st_dev == job->device && st.st_ino == job->inode)
        job->count = pread(file, job->buffer, job->size, job->offset);
    job->error = errno;
    return file < 0 || close(file) ? NULL : job;
}

static PyObject *
read_apart(PyObject *Py_UNUSED(module), PyObject *args)
{
    Reading job = {.count = -1};
    PyObject *path, *content;
    pthread_t thread;
    sigset_t all, before;
    if (!PyArg_ParseTuple(args, "O&KKnn", PyUnicode_FSConverter, &path, &job.device, &job.inode,
                          &job.size, &job.offset))
        return NULL;
    if ((content = PyBytes_FromStringAndSize(NULL, job.size))) {
        job.path = PyBytes_AS_STRING(path), job.buffer = PyBytes_AS_STRING(content);
        Py_BEGIN_ALLOW_THREADS
        sigfillset(&all); /* A handler in that thread would not find its wakeup descriptor. */
        pthread_sigmask(SIG_SETMASK, &all, &before);
        const int refusal = pthread_create(&thread, NULL, read_in_thread, &job);
        pthread_sigmask(SIG_SETMASK, &before, NULL);
        errno = refusal ? refusal : (pthread_join(thread, NULL), job.error);
        Py_END_ALLOW_THREADS
        if (job.count < 0)
            Py_SETREF(content, PyErr_SetFromErrno(PyExc_OSError));
        else
            _PyBytes_Resize(&content, job.count);
    }
    Py_DECREF(path);
    return content;
}
#endif

/* ---- The audit hook. One in Python would slow every `id()` in the process. ---- */

static PyInterpreterState *home;

/* `given` has the variable of the running load, the wanted events, and the hook in Python. With
 * None for the variable, the hook hears of each open in the process. */
static int
on_event(const char *event, PyObject *args, void *given)
{
    if (PyInterpreterState_Get() != home)
        return 0;
    PyObject *variable = PyTuple_GET_ITEM(given, 0);
    if (variable == Py_None && strcmp(event, "open") != 0)
        return 0;
    PyObject *load = variable == Py_None ? NULL : context_value(variable);
    Py_XDECREF(load);
    if (load == Py_None || !PyDict_GetItemString(PyTuple_GET_ITEM(given, 1), event))
        return 0;
    PyObject *done = PyObject_CallFunction(PyTuple_GET_ITEM(given, 2), "sO", event, args);
    Py_XDECREF(done);
    return done ? 0 : -1;
}

static PyObject *
hear(PyObject *Py_UNUSED(module), PyObject *given)
{
    home = PyInterpreterState_Get();
    if (!is_tuple(given, 3) || PySys_AddAuditHook(on_event, Py_NewRef(given)) < 0)
        return NULL;
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"holds", holds_snapshot, METH_O, NULL},
#ifdef SYS_close_range
    {"read_apart", read_apart, METH_VARARGS, NULL},
#endif
    {"hear", hear, METH_VARARGS, NULL},
    {"moved", moved, METH_O, NULL},
    {"bind_as_function", bind_as_function, METH_O, NULL},
    {NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "filecache._speedups", NULL, -1, methods};

PyMODINIT_FUNC
PyInit__speedups(void)
{
#define INTERN(name) (s_##name = PyUnicode_InternFromString(#name))
    if (!(INTERN(calls) && INTERN(is_open) && INTERN(os) && INTERN(stat)))
        return NULL;
    PyObject *module = PyModule_Create(&definition);
    if (module != NULL && PyModule_AddType(module, &FastPathType) < 0)
        Py_CLEAR(module);
    return module;
}
