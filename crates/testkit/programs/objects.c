// A pool, and a bump allocator with a copying collector, reported through the C library.
// usage: objects [FILE]   With a file it profiles itself, and saves its live heap as live.tks too.
#include "library.h"
#include "sites.h"

static tickscope_heap pool, managed;
static tickscope_class slot_class, pair_class, rare_class;

KEEP void pool_get(uint64_t address) {
  tickscope_heap_allocated(pool, address, 100, slot_class, 1);
  NO_TAIL_CALL();
}

KEEP void from_pool(void) {
  for (uint64_t slot = 0; slot < 400000; slot++) pool_get(100 * slot);
  for (uint64_t slot = 0; slot < 100000; slot++) tickscope_heap_freed(pool, 100 * slot);
  for (uint64_t slot = 100000; slot < 200000; slot++) tickscope_heap_moved(pool, 100 * slot, 100 * (slot - 100000));
  tickscope_heap_freed_range(pool, 100 * 100000, 100 * 200000);
  TRUTH(40000000, 20000000);
}

// Its addresses overlap the pool's.
static uint64_t top, limit, counted;
static tickscope_countdown countdown;
static long slow_calls;

KEEP void slow_path(uint64_t address, size_t size, tickscope_class object_class) {
  tickscope_countdown_passed(&countdown, address - counted);
  tickscope_countdown_allocated(&countdown, managed, address, size, object_class, 1);
  counted = top, limit = top + tickscope_countdown_room(&countdown), slow_calls++;
}

#define allocate(size, object_class) ((top += size) > limit ? slow_path(top - size, size, object_class) : (void)0)

// Every other object survives, and slides down.
static bool survives(void *data, uint64_t *address) {
  ++*(long *)data;
  return *address % 64 == 0 && (*address /= 2, true);
}

KEEP void pairs(void) {
  long visited = 0;
  for (long turn = 0; turn < 2000000; turn++) allocate(32, pair_class);
  CHECK(slow_calls < 40000);
  TRY(tickscope_heap_sweep(managed, survives, &visited));
  TRY(tickscope_heap_sweep(managed, survives, &visited));
  CHECK(visited < 60000);
  TRUTH(64000000, 16000000);
}

KEEP void rare(void) {
  TRY(tickscope_class_set_traced(rare_class, true));
  tickscope_countdown_passed(&countdown, top - counted);
  counted = top, limit = top + tickscope_countdown_room(&countdown);
  for (long turn = 0; turn < 7; turn++) allocate(24, rare_class);
  TRUTH(168, 168);
}

static void add_rare(void *sum, const tickscope_sample *sample, const tickscope_allocation *allocation) {
  if (strcmp(allocation->class_name, "Rare")) return;
  CHECK(allocation->object_size == 24 && allocation->objects == 1 && allocation->freed_ns == 0 && sample->is_whole);
  *(long *)sum += allocation->bytes;
}

int main(int count, char **words) {
  tickscope_options options = {.size = sizeof options, .heap_interval = 2048, .flags = TICKSCOPE_OPTION_NO_CPU};
  tickscope_session session;
  tickscope_profile profile;
  tickscope_heap brief;
  if (count > 1) TRY(tickscope_session_start(&options, &session));
  TRY(tickscope_heap_new(&brief));
  TRY(tickscope_class_new("Slot", &slot_class));
  TRY(tickscope_class_new("Pair", &pair_class));
  TRY(tickscope_class_new("Rare", &rare_class));
  tickscope_heap_allocated(brief, 0, 64 * MIB, slot_class, 0);
  TRY(tickscope_heap_destroy(brief));
  TRY(tickscope_heap_new(&pool));
  TRY(tickscope_heap_new(&managed));
  CHECK(tickscope_heap_destroy(brief) == TICKSCOPE_STALE_HANDLE);
  tickscope_heap_allocated(brief, 0, 64 * MIB, slot_class, 0);
  from_pool(), pairs(), rare();
  if (count == 1) return 0;
  long rare_bytes = 0;
  TRY(tickscope_session_live_heap(session, &profile));
  TRY(tickscope_profile_save(profile, "live.tks"));
  TRY(tickscope_session_stop(session, &profile));
  TRY(tickscope_profile_for_each_allocation(profile, add_rare, &rare_bytes));
  CHECK(rare_bytes == 168);
  TRY(tickscope_profile_save(profile, words[1]));
}
