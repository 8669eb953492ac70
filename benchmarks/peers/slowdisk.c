/* A FUSE file system of one file, `disk`, which is held in memory and takes a set time to sync.
 *
 *   slowdisk MOUNTPOINT MEGABYTES MILLISECONDS
 *
 * A loop device on that file is a disk whose every flush is slow, whichever call asked for it.
 */
#define FUSE_USE_VERSION 31
#include <errno.h>
#include <fuse3/fuse.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char *bytes;
static off_t size;
static useconds_t delay;

static size_t within(size_t count, off_t at) {
    return at >= size ? 0 : count < (size_t)(size - at) ? count : (size_t)(size - at);
}

static int on_getattr(const char *path, struct stat *st, struct fuse_file_info *file) {
    if (!strcmp(path, "/")) *st = (struct stat){.st_mode = S_IFDIR | 0700, .st_nlink = 2};
    else if (strcmp(path, "/disk")) return -ENOENT;
    else *st = (struct stat){.st_mode = S_IFREG | 0600, .st_nlink = 1, .st_size = size};
    return 0;
}

static int on_read(const char *path, char *to, size_t n, off_t at, struct fuse_file_info *file) {
    return memcpy(to, bytes + at, n = within(n, at)), n;
}

static int on_write(const char *path, const char *from, size_t n, off_t at,
                    struct fuse_file_info *file) {
    return memcpy(bytes + at, from, n = within(n, at)), n;
}

static int on_fsync(const char *path, int only_data, struct fuse_file_info *file) {
    return usleep(delay), 0;
}

int main(int argc, char **argv) {
    if (argc != 4) return fputs("usage: slowdisk MOUNTPOINT MEGABYTES MILLISECONDS\n", stderr), 2;
    size = atol(argv[2]) << 20;
    delay = atof(argv[3]) * 1000;
    if (!(bytes = calloc(1, size))) return perror("calloc"), 2;
    struct fuse_operations operations = {
        .getattr = on_getattr, .read = on_read, .write = on_write, .fsync = on_fsync};
    char *words[] = {argv[0], "-f", "-s", argv[1]};
    return fuse_main(4, words, &operations, NULL);
}
