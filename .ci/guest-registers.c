/* Preloaded into user-mode Linux 6.1, which panics on a processor with AMX. It restores a block of
   registers of a fixed size, and the host accepts only a whole block. So we pad what it sends. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <elf.h>
#include <linux/ptrace.h>
#include <string.h>
#include <sys/uio.h>

static long (*real_ptrace)(int, int, void *, void *);

__attribute__((constructor)) static void find_ptrace(void) {
    real_ptrace = dlsym(RTLD_NEXT, "ptrace");
}

long ptrace(int request, int pid, void *kind, void *data) {
    static char block[1 << 16]; /* The guest has one processor, and small stacks. */
    static struct iovec whole = {block, sizeof block};
    if (request != PTRACE_SETREGSET || kind != (void *)NT_X86_XSTATE)
        return real_ptrace(request, pid, kind, data);
    if (whole.iov_len == sizeof block) /* The host cuts the length to its own. */
        real_ptrace(PTRACE_GETREGSET, pid, kind, &whole);
    struct iovec *sent = data;
    memcpy(block, sent->iov_base, sent->iov_len);
    return real_ptrace(request, pid, kind, &whole);
}
