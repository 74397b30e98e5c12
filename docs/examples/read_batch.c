/* Reads a dataset in batches, in pack-shuffled order.
 *
 *   cc read_batch.c $(pkg-config --cflags --libs stokefs) -o read_batch && ./read_batch NAME
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <stokefs.h>

#define BATCH 256

static void check(int is_well) {
  if (!is_well) {
    fprintf(stderr, "%s\n", stokefs_error());
    exit(1);
  }
}

int main(int count, char** words) {
  stokefs_cluster* cluster;
  stokefs_dataset* dataset;
  check(stokefs_connect(NULL, NULL, &cluster) == 0);
  check(stokefs_open(cluster, count > 1 ? words[1] : "", &dataset) == 0);

  const uint64_t samples = stokefs_count(dataset);
  const stokefs_shuffle shuffle = {.size = sizeof(shuffle), .seed = 1, .epoch = 0};
  uint64_t* order = calloc(samples, sizeof(*order));
  check(stokefs_pack_shuffle(dataset, &shuffle, NULL, samples, order) == 0);

  uint64_t bytes = 0;
  for (uint64_t first = 0; first < samples; first += BATCH) {
    const size_t size = samples - first < BATCH ? samples - first : BATCH;
    uint64_t sizes[BATCH];
    stokefs_read reads[BATCH];
    check(stokefs_sizes(dataset, order + first, size, sizes) == 0);
    for (size_t i = 0; i < size; ++i) {
      reads[i] =
          (stokefs_read){.index = order[first + i], .length = sizes[i], .buffer = malloc(sizes[i])};
    }
    check(stokefs_read_batch(dataset, reads, size) == 0);
    for (size_t i = 0; i < size; ++i) {
      bytes += (uint64_t)reads[i].result;
      free(reads[i].buffer);
    }
  }
  printf("%s: %" PRIu64 " samples, %" PRIu64 " bytes\n", stokefs_label(dataset), samples, bytes);
  free(order);
  stokefs_close(dataset);
  stokefs_disconnect(cluster);
  return 0;
}
