/* libstokefs: reads the samples of a dataset straight from the stores, with no mount.
 *
 * A dataset's samples are its regular files, numbered from 0 in byte order of path.
 *
 * A function that can fail gives a negative errno, and stokefs_error() then says why. Any thread
 * may call any function; a handle must not be in use while it is closed. If the library's own
 * thread runs out of memory, the process aborts.
 *
 * After fork(), the child may go on using clusters and datasets, and connects anew: without RDMA,
 * if its parent has used that. Batches stay with the parent.
 */
#ifndef STOKEFS_H
#define STOKEFS_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

/* NOLINTBEGIN(readability-identifier-naming, performance-enum-size) */

typedef struct stokefs_cluster stokefs_cluster;
typedef struct stokefs_dataset stokefs_dataset;
typedef struct stokefs_batch stokefs_batch;

/* The release, as in "0.1.0". */
const char* stokefs_version(void);

/* Why this thread's last call failed, or the first of its samples that did. It is valid until the
 * thread's next call. */
const char* stokefs_error(void);

enum {
  STOKEFS_NO_RDMA = 1,
  STOKEFS_NO_CACHE = 2,      /* Fetch only the bytes that are asked for. */
  STOKEFS_INTERRUPTIBLE = 4, /* A signal's handler ends a wait, with -EINTR. */
};

/* Set `size` to sizeof(stokefs_options). Any other field that is 0 has its default. */
typedef struct stokefs_options {
  uint32_t size;
  uint32_t flags;
  uint64_t timeout_ms;  /* For a silent server; 600 s. Connecting and opening wait 5 s. */
  uint64_t index_bytes; /* The most memory for indexes, at about 70 bytes a file; 1 GiB. */
  uint64_t cache_bytes; /* The most for small samples that are fetched ahead; 640 MiB. */
} stokefs_options;

/* With no file it is $STOKEFS_CLUSTER, else the embedded cluster's. The options may be NULL. */
int stokefs_connect(const char* cluster_file, const stokefs_options* options,
                    stokefs_cluster** cluster);

/* Its datasets stay open. NULL is allowed. */
void stokefs_disconnect(stokefs_cluster* cluster);

/* Opens "NAME@N", or for "NAME" the newest version. It is in use until it is closed. */
int stokefs_open(stokefs_cluster* cluster, const char* name, stokefs_dataset** dataset);

/* Its batches go on. NULL is allowed. */
void stokefs_close(stokefs_dataset* dataset);

/* Ends its use and leaves it open: for a program that exits while its threads may still read. */
void stokefs_release(stokefs_dataset* dataset);

/* "NAME@N"; and 32 hexadecimal digits that no other version has. Valid while it is open. */
const char* stokefs_label(const stokefs_dataset* dataset);
const char* stokefs_id(const stokefs_dataset* dataset);

uint64_t stokefs_count(const stokefs_dataset* dataset);

/* These give -ERANGE for an index that is not below the count. */
int64_t stokefs_size(stokefs_dataset* dataset, uint64_t index);
int stokefs_sizes(stokefs_dataset* dataset, const uint64_t* indices, size_t count, uint64_t* sizes);

/* Gives the path's length, and writes as much as fits, with a final zero byte: as snprintf does. */
int64_t stokefs_path(stokefs_dataset* dataset, uint64_t index, char* path, size_t capacity);

/* Gives a path's index, following symbolic links within the dataset; else -ENOENT, -EISDIR, or
 * -EACCES if it leads out. */
int64_t stokefs_find(stokefs_dataset* dataset, const char* path);

/* In place of an index. */
#define STOKEFS_FOLDER (-1)
#define STOKEFS_BROKEN_LINK (-2)
#define STOKEFS_OUTSIDE_LINK (-3) /* One that leads out of the dataset. */

typedef struct stokefs_listing {
  size_t count;
  const char* names; /* One after another, each with a final zero byte. */
  size_t names_bytes;
  const int64_t* indices; /* Of each entry's sample, or of that which it links to. */
} stokefs_listing;

/* Lists a folder, "" for the top, in byte order of path. */
int stokefs_list(stokefs_dataset* dataset, const char* folder, const stokefs_listing** listing);
void stokefs_free_listing(const stokefs_listing* listing);

/* As with pread: up to `length` bytes from `offset` on, and fewer only at the sample's end. What
 * the buffer holds beyond those, or after a failure, is unspecified. */
typedef struct stokefs_read {
  uint64_t index;
  uint64_t offset;
  uint64_t length;
  void* buffer;
  int64_t result; /* The bytes read; or minus an errno, such as ERANGE, EIO or ESTALE. */
} stokefs_read;

/* Gives how many of the reads failed. Every byte of the others has been checked. */
int stokefs_read_batch(stokefs_dataset* dataset, stokefs_read* reads, size_t count);

/* Starts the same. The reads and their buffers are the library's until the batch has ended. */
int stokefs_submit(stokefs_dataset* dataset, stokefs_read* reads, size_t count,
                   stokefs_batch** batch);

/* Gives how many reads failed. Or gives -EAGAIN after `timeout_ms`, unless that is negative, or
 * -EINTR; the batch then goes on. One thread at a time may wait for a batch. */
int stokefs_wait(stokefs_batch* batch, int64_t timeout_ms);

/* Cancels what has not ended. Once it returns, nothing more is written. NULL is allowed. */
void stokefs_free_batch(stokefs_batch* batch);

/* Lets stores write straight into this memory over RDMA, for the reads whose buffers lie in it. It
 * must be memory that the CPU can read, pinned or not, and overlap none that is registered. It
 * serves every dataset of the same stokefs_connect, in this process. Where that cannot be done, as
 * over TCP or beyond `ulimit -l`, such reads are copied like any others.
 *
 * Unregister it before freeing it, unless the cluster and all its datasets have been closed. That
 * takes the first byte's address, and is slow: register a few large buffers, once. */
int stokefs_register(stokefs_dataset* dataset, void* memory, size_t length);
int stokefs_unregister(stokefs_dataset* dataset, void* memory);

/* Set `size` to sizeof(stokefs_shuffle). */
typedef struct stokefs_shuffle {
  uint32_t size;
  uint32_t window; /* In packs; 0 for the default. */
  uint64_t seed;
  uint64_t epoch;
  uint32_t rank;
  uint32_t ranks; /* 0 counts as 1. */
} stokefs_shuffle;

/* Orders one rank's share of an epoch so that the stores read sequentially: packs of neighbouring
 * samples are shuffled, and then the samples within each window of packs. One version and the same
 * arguments give the same order on every machine and in every release.
 *
 * It orders `count` samples: those in `indices`, or with NULL the dataset's first. It writes
 * ceil(count / ranks) numbers, each a place in `indices`. So that all ranks get as many, the
 * epoch's first samples are repeated at its end. */
int stokefs_pack_shuffle(stokefs_dataset* dataset, const stokefs_shuffle* shuffle,
                         const uint64_t* indices, uint64_t count, uint64_t* order);

/* Of file data, that this process has received over the dataset's connection; and how much
 * of that stores wrote straight into registered memory. */
int64_t stokefs_bytes_fetched(stokefs_dataset* dataset);
int64_t stokefs_bytes_landed(stokefs_dataset* dataset);

/* NOLINTEND(readability-identifier-naming, performance-enum-size) */

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
