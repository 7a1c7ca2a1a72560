// What the PTX manual says that each instruction does. It shares no table of layouts with the compiler.
// An asynchronous copy spoils its target at once, and arrives as late as it may.

namespace sim {

struct Registers { int count; Word* at[128]; };
enum Type { f16, bf16, tf32, s8, u8 };

static unsigned char* at(Word address, int alignment) {
  require(address % alignment == 0, "a shared address is not aligned");
  return shared + (int)address;
}

static Word swizzled(Word address) { return address ^ (address >> 7 & 7) << 4; }
static int width(Type type) { return type == tf32 ? 32 : type <= bf16 ? 16 : 8; }

static double value(Type type, Word word) {
  switch (type) {
    case f16: return as<_Float16>(word);
    case bf16: return as<float>(word << 16);
    case tf32: return as<float>(word & ~0x1fffu);
    case s8: return (int8_t)word;
    default: return (uint8_t)word;
  }
}

static Word rounded(Type type, Word word) {
  if (type == f16) return as<Word>((_Float16)as<float>(word));
  return isnan(as<float>(word)) ? 0x7fff : (word + 0x7fff + (word >> 16 & 1)) >> 16;
}

static double element(Type type, const Registers& from, int number) {
  int parts = 32 / width(type);
  return value(type, *from.at[number / parts] >> number % parts * width(type));
}

struct Product { Registers d, a, b; Word matrix; };

// Element i of a thread's A, in a tile of 16 rows.
static void place_of_a(Type type, int lane, int i, int& row, int& k) {
  int group = lane >> 2, inside = lane % 4;
  if (type == tf32) row = group + 8 * (i == 1 || i == 3), k = inside + 4 * (i >= 2);
  else if (type <= bf16) row = group + 8 * !(i < 2 || (4 <= i && i < 6)), k = inside * 2 + (i & 1) + 8 * (i >= 4);
  else row = group + 8 * !(i < 4 || (8 <= i && i < 12)), k = inside * 4 + (i & 3) + 16 * (i >= 8);
}

static int term_of_b(Type type, int lane, int i) {
  if (type == tf32) return lane % 4 + 4 * i;
  return type <= bf16 ? lane % 4 * 2 + (i & 1) + 8 * (i >= 2) : lane % 4 * 4 + (i & 3) + 16 * (i >= 4);
}

static void accumulate(Product** warp, Type type, double (*b)[256]) {
  double a[16][32];
  int depth = 256 / width(type), row, k;
  for (int lane = 0; lane < 32; lane++)
    for (int i = 0; i < depth / 2; i++) place_of_a(type, lane, i, row, k), a[row][k] = element(type, warp[lane]->a, i);
  for (int lane = 0; lane < 32; lane++)
    for (int i = 0; i < warp[lane]->d.count; i++) {
      int row = (lane >> 2) + 8 * (i % 4 >= 2), column = i / 4 * 8 + lane % 4 * 2 + (i & 1);
      double sum = 0;
      for (k = 0; k < depth; k++) sum += a[row][k] * b[k][column];
      Word& total = *warp[lane]->d.at[i];
      total = type >= s8 ? (uint32_t)(total + (int)sum) : as<Word>((float)(as<float>(total) + sum));
    }
}

static void mma(int site, Type first, Type second, Product own) {
  meet(0, site, &own, [=](void** all) {
    static double b[32][256];
    for (int lane = 0; lane < 32; lane++)
      for (int i = 0; i < 64 / width(second); i++)
        b[term_of_b(second, lane, i)][lane >> 2] = element(second, ((Product*)all[lane])->b, i);
    accumulate((Product**)all, first, b);
  });
}

static void wgmma(int site, Type type, int columns, bool turned, Product own) {
  require(own.matrix >> 62 == 1 && (own.matrix >> 46 & 0xffff) == 0, "only the swizzle of 128 bytes is simulated");
  meet(1, site, &own, [=](void** all) {
    static double b[32][256];
    for (int n = 0; n < 128; n++) require(((Product*)all[n])->matrix == own.matrix, "the descriptors differ");
    auto field = [=](int first) { return (own.matrix >> first & 0x3fff) << 4; };
    Word start = field(0), leading = field(16), stride = field(32);
    for (int n = 0; n < columns; n++)
      for (int k = 0; k < 16; k++) {
        Word offset = turned ? n % 64 * 2 + n / 64 * leading + k % 8 * 128 + k / 8 * stride
                             : n % 8 * 128 + n / 8 * stride + k * 2;
        require(start + offset < shared_bytes, "wgmma reads beyond the shared memory");
        b[k][n] = value(type, *(uint16_t*)at(swizzled(start + offset), 2));
      }
    for (int warp = 0; warp < 4; warp++) accumulate((Product**)all + 32 * warp, type, b);
  });
}

static void ldmatrix(int site, bool turned, Registers targets, Word address) {
  require(address + 16 <= shared_bytes, "ldmatrix reads beyond the shared memory");
  struct Offer { Registers* targets; uint16_t* row; } own{&targets, (uint16_t*)at(address, 16)};
  meet(0, site, &own, [=](void** offers) {
    Offer** all = (Offer**)offers;
    for (int m = 0; m < 4; m++)
      for (int lane = 0; lane < 32; lane++) {
        int row = lane / 4, column = lane % 4 * 2;
        auto read = [=](int c) -> Word { return turned ? all[8 * m + c]->row[row] : all[8 * m + row]->row[c]; };
        *all[lane]->targets->at[m] = read(column) | read(column + 1) << 16;
      }
  });
}

struct Copy { unsigned char* target; const void* source; int bytes, taken, group; };
static Copy copies[MOST_THREADS][512];
static int copy_count[MOST_THREADS], groups[MOST_THREADS];

static void copy_async(Word target, Word source, int bytes, int taken) {
  require(source % bytes == 0 && copy_count[me] < 512, "a copy's source is not aligned, or there are too many");
  copies[me][copy_count[me]++] = {at(target, bytes), (void*)source, bytes, taken, groups[me]};
  memset(at(target, bytes), 0xff, bytes);
}

static void wait_for_groups(int in_flight) {
  int kept = 0;
  for (int n = 0; n < copy_count[me]; n++) {
    Copy copy = copies[me][n];
    if (copy.group >= groups[me] - in_flight) copies[me][kept++] = copy;
    else memset(copy.target, 0, copy.bytes), memcpy(copy.target, copy.source, copy.taken);
  }
  copy_count[me] = kept;
}

struct Map { Word address, element_bytes, rank, sizes[5], strides[5]; uint32_t box[5]; };
struct Signal { int32_t bytes; uint8_t expected, pending, phase, valid; };
struct Box { Word target, signal; Map map; int corner[5]; };
static Box boxes[512];
static int box_count;

static Signal& signal_at(Word address, bool valid = true) {
  Signal& signal = *(Signal*)at(address, 8);
  require((signal.valid == 1) == valid, valid ? "an mbarrier is not initialised" : "an mbarrier is initialised twice");
  return signal;
}

static void settle(Signal& signal) {
  if (!signal.pending && !signal.bytes) signal.phase ^= 1, signal.pending = signal.expected;
  progressed = true;
}

static int box_elements(const Map& map) {
  int count = 1;
  for (unsigned d = 0; d < map.rank; d++) count *= map.box[d];
  return count;
}

static void copy_box(Word target, Word map, Registers corner, Word signal) {
  Box& box = boxes[box_count++] = {target, signal, *(Map*)map};
  for (int d = 0; d < corner.count; d++) box.corner[d] = *corner.at[d];
  int bytes = box_elements(box.map) * box.map.element_bytes;
  require(corner.count == (int)box.map.rank && target + bytes <= shared_bytes, "a box has the wrong rank or place");
  require(box.corner[0] * box.map.element_bytes % 16 == 0, "a box does not begin at a multiple of 16 bytes");
  memset(at(target, 1024), 0xff, bytes);
}

static void deliver(const Box& box) {
  const Map& map = box.map;
  for (int n = 0; n < box_elements(map); n++) {
    Word source = map.address;
    bool inside = true;
    for (unsigned d = 0, rest = n; d < map.rank; rest /= map.box[d++]) {
      int64_t position = (int64_t)box.corner[d] + rest % map.box[d];
      inside &= 0 <= position && position < (int64_t)map.sizes[d];
      source += position * map.strides[d];
    }
    unsigned char* target = at(swizzled(box.target + n * map.element_bytes), 1);
    inside ? memcpy(target, (void*)source, map.element_bytes) : memset(target, 0, map.element_bytes);
  }
  signal_at(box.signal).bytes -= box_elements(map) * map.element_bytes;
  settle(signal_at(box.signal));
}

static bool try_wait(Word address, unsigned parity) {
  if (signal_at(address).phase == parity) {
    int kept = 0;
    for (int n = 0; n < box_count; n++)
      if (boxes[n].signal == address) deliver(boxes[n]);
      else boxes[kept++] = boxes[n];
    box_count = kept;
  }
  if (signal_at(address).phase != parity) return progressed = true;
  yield();
  return false;
}

static void begin_block() {
  box_count = 0;
  memset(copy_count, 0, sizeof copy_count);
}

static void end_block() {
  for (int n = 0; n < threads; n++)
    if (copy_count[n] || box_count) fault = "a block ends with copies on their way";
}

}  // namespace sim
