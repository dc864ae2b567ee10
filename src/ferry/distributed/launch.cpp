#include <ferry/core/device.h>
#include <ferry/distributed/launch.h>
#include <sched.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstdlib>

namespace ferry::distributed {
namespace {

static_assert(Cores().size() == CPU_SETSIZE);

std::string_view variable(const std::string& name) {
  const char* value = secure_getenv(name.c_str());
  return value ? value : "";
}

int number(const std::string& name) {
  const std::string_view text = variable(name);
  int value = 0;
  std::from_chars(text.data(), text.data() + text.size(), value);
  return value;
}

bool user_chose_cores() {
  const auto setting = [](const std::string& name) { return variable("OMPI_MCA_" + name); };
  const std::string_view mapping = setting("rmaps_base_mapping_policy");
  return mapping.contains("PE=") || mapping.contains("pe=") ||
         std::ranges::any_of(
             std::array{"hwloc_base_binding_policy", "hwloc_base_cpu_list", "hwloc_base_cpu_set",
                        "hwloc_base_bind_to_core", "hwloc_base_bind_to_socket",
                        "rmaps_base_cpus_per_rank", "orte_rankfile", "rmaps_rank_file_path"},
             [&](const char* name) { return !setting(name).empty(); });
}

Launch read_launch() {
  // The second is for other launchers, whose ranks must not take themselves to be alone.
  for (const std::string prefix : {"OMPI_COMM_WORLD_", "PMI_"}) {
    const int size = number(prefix + "SIZE");
    if (size < 1) continue;
    const bool direct = variable("OMPI_COMMAND") == program_invocation_short_name;
    return {.launched = true,
            .rank = number(prefix + "RANK"),
            .size = size,
            .same_everywhere = direct && number("OMPI_NUM_APP_CTX") == 1,
            // A script or `taskset` in between may have chosen the cores.
            .bound_by_default =
                direct && number("OMPI_MCA_orte_bound_at_launch") == 1 && !user_chose_cores()};
  }
  return {};
}

/// The system leaves out those that the process may not have.
void run_on(const Cores& cores) {
  cpu_set_t set{};
  for (std::size_t core = 0; core < cores.size(); ++core) {
    if (cores[core]) CPU_SET(core, &set);
  }
  sched_setaffinity(0, sizeof set, &set);
}

}  // namespace

const Launch& Launch::get() {
  static const Launch launch = read_launch();
  return launch;
}

Cores own_cores() {
  cpu_set_t set{};
  sched_getaffinity(0, sizeof set, &set);
  Cores cores;
  for (std::size_t core = 0; core < cores.size(); ++core) cores[core] = CPU_ISSET(core, &set);
  return cores;
}

CoreShare share_cores(const Cores& mine, std::span<const Cores> neighbours,
                      const Cores& within_reach) {
  Cores idle = within_reach;
  for (const Cores& taken : neighbours) idle &= ~taken;
  if (idle.any()) {
    return {true, std::max(1, static_cast<int>(within_reach.count() / neighbours.size()))};
  }
  double share = 1e-9;  // so that three thirds make one
  for (std::size_t core = 0; core < mine.size(); ++core) {
    if (!mine[core]) continue;
    share += 1.0 / std::ranges::count_if(neighbours, [core](const Cores& c) { return c[core]; });
  }
  return {false, std::max(1, static_cast<int>(share))};
}

void take_cores(std::span<const Cores> neighbours) {
  const Cores given = own_cores();
  const bool program_chose = threads() != static_cast<int>(given.count());
  Cores within_reach;
  if (Launch::get().bound_by_default) {
    run_on(~Cores());
    within_reach = own_cores();
  }
  const CoreShare share = share_cores(given, neighbours, within_reach);
  if (!share.unbind) run_on(given);
  if (!program_chose) set_threads(share.threads);
}

}  // namespace ferry::distributed
