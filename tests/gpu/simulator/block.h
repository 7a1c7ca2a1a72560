// Runs a CUDA block on the CPU. Each thread is a fiber, and one warp runs as far ahead of the others as it can.
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __grid_constant__
#define __shared__ static
#define __align__(n) __attribute__((aligned(n)))

typedef uint64_t Word;
struct Triple { unsigned x, y, z; };
static Triple threadIdx, blockIdx;

template <typename To, typename From> static To as(From value) {
  To result{};
  memcpy(&result, &value, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return result;
}

namespace sim {

const int MOST_THREADS = 1024, STACK_BYTES = 1 << 19;
alignas(1024) static unsigned char shared[256 << 10];
static unsigned shared_bytes;
static const char* fault;
static ucontext_t scheduler, fibers[MOST_THREADS];
static bool finished[MOST_THREADS], progressed;
static int threads, me;

static void yield() { swapcontext(&fibers[me], &scheduler); }

static void require(bool holds, const char* otherwise) {
  if (holds) return;
  fault = otherwise;
  yield();
}

// Threads that meet here. The last to come does the work, with what each has left in `offers`.
struct Meeting { int arrived, round, site; };
static Meeting meetings[3][MOST_THREADS / 32];
static void* offers[MOST_THREADS];

template <typename Work> static void meet(int level, int site, void* offer, Work work) {
  int size = level == 0 ? 32 : level == 1 ? 128 : threads, first = me / size * size;
  Meeting& meeting = meetings[level][me / size];
  require(!meeting.arrived || meeting.site == site, "threads wait for each other at different places");
  meeting.site = site;
  offers[me] = offer;
  progressed = true;
  if (++meeting.arrived == (first + size > threads ? threads - first : size)) {
    work(offers + first);
    meeting.arrived = 0;
    meeting.round++;
    return;
  }
  for (int round = meeting.round; round == meeting.round;) yield();
  progressed = true;
}

static void (*kernel)(void**);
static void** arguments;
static void begin_block();
static void end_block();

static void start() {
  kernel(arguments);
  finished[me] = progressed = true;
}

static bool run_warp(int warp, Triple shape) {
  progressed = false;
  for (me = 32 * warp; me < 32 * warp + 32 && me < threads && !fault; me++) {
    threadIdx = {me % shape.x, me / shape.x % shape.y, me / shape.x / shape.y};
    if (!finished[me]) swapcontext(&scheduler, &fibers[me]);
  }
  return progressed;
}

static void run_block(Triple shape, bool backwards) {
  static char* stacks = (char*)malloc((size_t)MOST_THREADS * STACK_BYTES);
  memset(shared, 0xff, shared_bytes);
  memset(meetings, 0, sizeof meetings);
  begin_block();
  for (int n = 0; n < threads; n++) {
    getcontext(&fibers[n]);
    fibers[n].uc_stack = {stacks + (size_t)n * STACK_BYTES, 0, STACK_BYTES};
    fibers[n].uc_link = &scheduler;
    makecontext(&fibers[n], start, 0);
    finished[n] = false;
  }
  for (bool moved = true; moved && !fault;) {
    moved = false;
    for (int n = 0, warps = (threads + 31) / 32; n < warps; n++)
      while (!fault && run_warp(backwards ? warps - 1 - n : n, shape)) moved = true;
  }
  for (int n = 0; n < threads && !fault; n++)
    if (!finished[n]) fault = "the block hangs";
  if (!fault) end_block();
}

}  // namespace sim

// Gives what went wrong, if anything.
extern "C" const char* launch(void (*kernel)(void**), void** arguments, const Triple* shape, unsigned shared_bytes) {
  sim::kernel = kernel, sim::arguments = arguments, sim::shared_bytes = shared_bytes, sim::fault = nullptr;
  sim::threads = shape[1].x * shape[1].y * shape[1].z;
  static bool backwards;
  for (blockIdx.z = 0; blockIdx.z < shape->z; blockIdx.z++)
    for (blockIdx.y = 0; blockIdx.y < shape->y; blockIdx.y++)
      for (blockIdx.x = 0; blockIdx.x < shape->x && !sim::fault; blockIdx.x++)
        sim::run_block(shape[1], backwards = !backwards);
  return sim::fault;
}

#define __syncthreads() sim::meet(2, __LINE__, nullptr, [](void**) {})
#define __uint_as_float as<float>
#define __float_as_uint as<unsigned>
#define __popc __builtin_popcount
#define __popcll __builtin_popcountll

template <typename T> static T __shfl_xor_sync(unsigned, T value, int mask) {
  struct Offer { T given, taken; } own{value, value};
  int lanes = sim::threads - sim::me / 32 * 32;
  sim::meet(0, -mask, &own, [=](void** all) {
    for (int n = 0; n < 32 && n < lanes; n++) ((Offer*)all[n])->taken = ((Offer*)all[n ^ mask])->given;
  });
  return own.taken;
}

static unsigned __cvta_generic_to_shared(const void* pointer) { return (const unsigned char*)pointer - sim::shared; }
static double rsqrt(double x) { return 1 / sqrt(x); }
static float rsqrtf(float x) { return 1 / sqrtf(x); }
