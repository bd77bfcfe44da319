/* An ONNXIFI backend whose one graph doubles a float tensor. It counts what it hands out and what it gets back. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

typedef struct { char name[33]; char type; uint64_t time; uint32_t tid; uint64_t duration; } Event;
typedef struct { uint64_t count; Event **events; } Events;
typedef struct { int32_t tag; uint64_t type; void *event; } Fence;
typedef struct {
  int32_t tag; const char *name; uint64_t type, memory; uint32_t rank; const uint64_t *shape;
  uint32_t axis; uint64_t quantization; const float *scales; const int32_t *biases; uint8_t offline; uint64_t buffer;
} Tensor;

int handles, traces, releases;                   /* read by the test */
int has_run = 1, has_release = 1, fails, skew_s; /* set by the test */
static const Tensor *input, *output;
static Events *wanted;

static int give(void **handle) { *handle = malloc(1); handles++; return 0; }
static int take(void *handle) { free(handle); handles--; return 0; }

static void add(const char *name, char type, uint64_t time, uint32_t tid, uint64_t duration) {
  Event *event = wanted->events[wanted->count++] = calloc(1, sizeof(Event));
  strncpy(event->name, name, 32);
  event->type = type, event->time = time, event->tid = tid, event->duration = duration;
}

int onnxGetBackendIDs(void **ids, size_t *count) { *count = 1; return ids ? give(ids) : 1; }
int onnxInitBackend(void *id, void *properties, void **backend) { return give(backend); }
int onnxInitGraph(void *backend, void *properties, size_t size, const char *model, uint32_t n, void *weights, void **graph) {
  return size == 6 && !memcmp(model, "double", 6) ? give(graph) : 0x105;
}
int onnxInitEvent(void *backend, void **event) { return give(event); }
int onnxSignalEvent(void *event) { return 0; }
int onnxReleaseBackendID(void *handle) { return take(handle); }
int onnxReleaseBackend(void *handle) { return take(handle); }
int onnxReleaseGraph(void *handle) { return take(handle); }
int onnxReleaseEvent(void *handle) { return take(handle); }

int onnxSetGraphIO(void *graph, uint32_t n, const Tensor *in, uint32_t m, const Tensor *out) {
  input = in, output = out, wanted = NULL;
  return in->tag == 0x43DFBF69 && in->type == 1 && in->rank == 2 && !strcmp(out->name, "y") ? 0 : 0x10C;
}
int onnxRunGraph(void *graph, const Fence *ready, Fence *done) {
  return done->tag == 0x23E08AAB ? give(&done->event) : 0x10F;
}

/* As with a real backend, neither the outputs nor the events are there before the wait. */
int onnxWaitEvent(void *event) {
  for (uint64_t i = 0; i < input->shape[0] * input->shape[1]; i++)
    ((float *)output->buffer)[i] = 2 * ((float *)input->buffer)[i];
  if (wanted) {
    struct timeval now;
    gettimeofday(&now, NULL);
    uint64_t t = (now.tv_sec + skew_s) * 1000000 + now.tv_usec;
    wanted->events = calloc(8, sizeof(Event *));
    traces++;
    add("a name that is longer than thirty-two bytes", 'X', t + 600, 1, 100);
    add("conv", 'B', t, 1, 0);
    add("im2col", 'X', t + 100, 1, 200);
    add("conv", 'E', t + 500, 1, 0);
    add("copy", 'X', t + 50, 2, 500);
    add("mark", 'I', t + 800, 3, 99);
    add("stray", 'E', t + 900, 1, 0);
    usleep(1000);
  }
  return fails ? 0x406 : 0;
}

static int set_io_and_run(void *graph, uint32_t n, const Tensor *in, uint32_t m, const Tensor *out, Fence *done, Events *list) {
  int status = onnxSetGraphIO(graph, n, in, m, out);
  wanted = list;
  return status ? status : onnxRunGraph(graph, NULL, done);
}
static int release(Events *list) {
  for (uint64_t i = 0; i < list->count; i++) free(memset(list->events[i], 0, sizeof(Event)));
  free(list->events);
  releases++;
  return 0;
}

#ifndef NO_EXTENSIONS
int onnxGetExtensionFunctionAddress(void *id, const char *name, void **function) {
  *function = has_run && !strcmp(name, "onnxSetIOAndRunGraphFunction")         ? (void *)set_io_and_run
              : has_release && !strcmp(name, "onnxReleaseTraceEventsFunction") ? (void *)release
                                                                               : NULL;
  return *function ? 0 : 0x301;
}
#endif
