#include <algorithm>
#include <set>

#include "base/math.hpp"
#include "compiler/ir/effects.hpp"
#include "compiler/ir/walk.hpp"
#include "inspect/explain/bank_prediction.hpp"
#include "inspect/explain/findings.hpp"
#include "inspect/explain/memory_access.hpp"
#include "inspect/explain/wording.hpp"
#include "inspect/picture/panel.hpp"
#include "target/instructions.hpp"

namespace tilejit::explain {
namespace {

using Kind = Finding::Kind;
using Basis = BankPrediction::Basis;

constexpr int widest_bytes = 16;

/// All of a line's instructions of one kind on one buffer.
struct Traffic {
  Location where;
  MemoryAccess first;
  ir::Buffer global;  ///< The tensor on either side, if there is one.
  std::set<int, std::greater<>> widths;
  std::optional<BankPrediction> banks;
  bool is_scalar_only = false;  ///< An atomic that has no vector form: no addition, or one whose result is used.
};

/// Of a line's loops and copies over one buffer.
struct Sweep {
  int run = 0;                ///< The most neighbours that a thread takes in a loop.
  std::int64_t elements = 0;  ///< Of the largest.
  bool fills_block = false;   ///< Whether one has an element for every thread.
};

/// The buffers that a loop only reads, at indices that don't change along its rows: such as a scale for each row.
std::set<ir::Buffer> broadcast_buffers(const ir::Parallel& loop) {
  if (loop.vars.size() < 2 || loop.extents.back() == 1) return {};
  std::vector<ir::Var> changing{loop.vars.back()};
  const auto changes = [&](const ir::Expr& value) {
    return std::ranges::any_of(changing, [&](const ir::Var& var) { return ir::uses(value, var); });
  };
  ir::for_each_stmt(loop.body, [&](const ir::Stmt& stmt) {
    if (const auto* let = stmt.as<ir::Let>(); let && changes(let->value)) changing.push_back(let->var);
  });
  const std::vector<ir::ElementAccess> accesses = ir::element_accesses(loop.body);
  std::set<ir::Buffer> buffers;
  for (const ir::ElementAccess& access : accesses) buffers.insert(access.buffer);
  for (const ir::ElementAccess& access : accesses) {
    if (access.write || std::ranges::any_of(access.indices, changes)) buffers.erase(access.buffer);
  }
  return buffers;
}

/// What is known about a line, and its instructions alone don't show.
struct Background {
  std::map<ir::Buffer, Sweep> sweeps;
  std::set<std::string> guarded;
  ir::BufferSet tested;  ///< Tensors whose wide accesses there stand behind a test of their address.
};

std::string banks_text(const BankPrediction& banks) {
  if (banks.basis == Basis::data) return "bank conflicts depend on the data";
  std::string verdict = picture::conflicts_text(banks.cost.ways);
  if (banks.basis == Basis::sampled) return verdict + " in the cases sampled";
  if (banks.basis == Basis::exhaustive) return verdict;
  return fmt::format("{}: {} a block, {} at best", verdict, counted(banks.cost.wavefronts, "wavefront"),
                     with_commas(banks.cost.ideal));
}

std::string box_text(const TensorMapRecipe& map) {
  std::vector<int> box(map.box.rbegin(), map.box.rend());
  while (box.size() > 2 && box.front() == 1) box.erase(box.begin());
  return fmt::format("boxes of {}, {}", shape_text(box),
                     map.swizzle_bytes > 0 ? fmt::format("{}-byte swizzle", map.swizzle_bytes) : "no swizzle");
}

class InstructionReader {
 public:
  InstructionReader(const thread::Kernel& kernel, const Roles& roles, Findings& findings)
      : kernel_(kernel), roles_(roles), findings_(findings), banks_(predict_banks(kernel)) {
    for (const passes::Schedule& role : roles)
      ir::for_each_stmt(role.kernel.body, [&](const ir::Stmt& stmt) { note(stmt, role.kernel.threads); });
  }

  void read() {
    for_each_instruction(kernel_.body, [&](const thread::Stmt& stmt) {
      where_ = stmt.where;
      if (const auto access = memory_access_of(stmt)) return gather(stmt, *access);
      std::visit([&](const auto& node) { describe(node); }, stmt.node);
    });
    for (const Traffic& traffic : traffic_) {
      report(traffic);
      if (traffic.global) report_width(traffic);
    }
  }

 private:
  void note(const ir::Stmt& stmt, int threads) {
    const auto add_sweep = [&](const ir::Stmt& user, int run, std::int64_t elements,
                               const std::set<ir::Buffer>& skipped = {}) {
      largest_sweep_ = std::max(largest_sweep_, elements);
      const ir::Effects effects = ir::effects_of(user);
      for (const ir::Buffer& buffer : effects.touched) {
        if (skipped.contains(buffer)) continue;
        Sweep& known = background_[key_of(user.where())].sweeps[buffer];
        known = {std::max(known.run, run), std::max(known.elements, elements),
                 known.fills_block || elements >= threads};
      }
    };
    if (const auto* barrier = stmt.as<ir::Barrier>(); barrier && barrier->guards)
      background_[key_of(stmt.where())].guarded.insert(barrier->guards->name);
    if (const auto* loop = stmt.as<ir::Parallel>()) {
      const std::vector<layout::Digit>& steps = loop->layout->registers;
      const int run = !steps.empty() && steps[0].stride == 1 ? steps[0].extent : 1;
      const std::set<ir::Buffer> broadcast = broadcast_buffers(*loop);
      ir::for_each_stmt(loop->body,
                        [&](const ir::Stmt& inner) { add_sweep(inner, run, product(loop->extents), broadcast); });
    }
    if (const auto* async = stmt.as<ir::AsyncCopy>()) add_sweep(stmt, 0, product(ir::shape_of(async->copy.target)));
  }

  void gather(const thread::Stmt& stmt, const MemoryAccess& access) {
    const ir::Buffer& buffer = access.address.buffer;
    auto traffic = std::ranges::find_if(traffic_, [&](const Traffic& other) {
      return key_of(other.where) == key_of(where_) && other.first.opcode == access.opcode &&
             other.first.address.buffer == buffer;
    });
    if (traffic == traffic_.end()) traffic = traffic_.insert(traffic, {where_, access});
    if (buffer->space == ir::Space::global) traffic->global = buffer;
    if (const auto* copy = std::get_if<thread::AsyncCopy>(&stmt.node)) traffic->global = copy->source.buffer;
    if (const auto* atomic = std::get_if<thread::Atomic>(&stmt.node))
      traffic->is_scalar_only |= atomic->op != ir::Op::add || atomic->previous;
    traffic->widths.insert(access.bytes);
    if (const auto banks = banks_.find(&stmt); banks != banks_.end())
      (traffic->banks ? *traffic->banks : traffic->banks.emplace()).add(banks->second);
  }

  void report(const Traffic& traffic) {
    const std::string subject = fmt::format("{} on {}", traffic.first.opcode, traffic.first.address.buffer->name);
    std::string text = fmt::format("{}, {} bytes a thread", subject, fmt::join(traffic.widths, " or "));
    if (traffic.banks && traffic.banks->cost.ways > 1) {
      findings_.add(traffic.where, Kind::conflict, subject + " has " + banks_text(*traffic.banks),
                    remedy_for_conflicts(traffic.first.address.buffer));
    } else if (traffic.banks) {
      text += "; " + banks_text(*traffic.banks);
    }
    findings_.add(traffic.where, Kind::instruction, text);
  }

  const layout::SharedLayout& layout_of(const ir::Buffer& tile) const {
    const auto has_tile = [&](const passes::Schedule& role) { return role.shared_layouts.contains(tile); };
    return std::ranges::find_if(roles_, has_tile)->shared_layouts.at(tile);
  }

  std::string remedy_for_conflicts(const ir::Buffer& tile) const {
    if (!tile->is_users_tile) return {};
    const bool is_swizzled = layout_of(tile).swizzled;
    return fmt::format("have neighbouring threads touch neighbouring elements, or give {} {} with annotate_layout",
                       tile->name, is_swizzled ? "a layout that suits this access" : "a swizzle or padded rows");
  }

  /// A tensor whose unaligned rows may have given other loops their layout too, or null.
  ir::Buffer unaligned_tensor(int run) {
    for (const Traffic& other : traffic_) {
      if (!other.global) continue;
      const Sweep& sweep = background_[key_of(other.where)].sweeps[other.global];
      const int alignment = roles_.front().views.at(other.global).alignment;
      if (sweep.elements == largest_sweep_ && sweep.run == run && alignment < widest_bytes) return other.global;
    }
    return nullptr;
  }

  void report_width(const Traffic& traffic) {
    const ir::Buffer& tensor = traffic.global;
    const int bytes = *traffic.widths.begin();
    const auto [run, swept, fills_block] = background_[key_of(traffic.where)].sweeps[tensor];
    const bool is_async = traffic.first.kind == MemoryAccess::Kind::async_copy;
    const bool is_scalar_code = run == 0 && !is_async;
    const bool has_one_element = tensor->shape.empty() || ir::as_integer(tensor->shape.back()) == 1;
    const bool is_tested = background_[key_of(traffic.where)].tested.contains(tensor);
    const bool is_minor = !fills_block && swept < largest_sweep_;  // such as a mean for each row
    if ((bytes == widest_bytes && !is_tested) || is_scalar_code || has_one_element || is_minor) return;
    if (traffic.first.kind == MemoryAccess::Kind::atomic && !has_wider_atomic(traffic)) return;

    const int alignment = roles_.front().views.at(tensor).alignment;
    const int elements = widest_bytes / size_of(tensor->dtype);
    passes::Obstacle obstacle{"a thread's elements aren't provably neighbours that start on 16 bytes",
                              fmt::format("run the loop along the last dimension, from a multiple of {}", elements)};
    if (alignment == 0) {
      obstacle = {"its last stride isn't 1", "pass contiguous rows"};
    } else if (alignment <= bytes) {
      obstacle = {fmt::format("its rows are aligned to only {}", counted(alignment, "byte")),
                  tensor->fixed_strides.empty()
                      ? fmt::format("start each row on 16 bytes: pad them to a multiple of {} elements", elements)
                      : "promise tensor_at an alignment of 16"};
    } else if (const ir::Buffer& tile = traffic.first.address.buffer;
               is_async && layout_of(tile).panel_bytes % widest_bytes != 0) {
      obstacle = {fmt::format("the rows of {} don't lie in aligned runs of 16 bytes", tile->name),
                  fmt::format("pad or swizzle {} in units of {} elements", tile->name, elements)};
    } else if (!is_async && run < elements) {
      obstacle = {fmt::format("the loop's layout gives a thread {} in a row", counted(run, "element")),
                  fmt::format("give each thread runs of {}: by a larger tile, fewer threads or annotate_layout. An "
                              "accumulator's layout is fixed: pass it through a shared tile",
                              elements)};
      if (const ir::Buffer cause = unaligned_tensor(run))
        obstacle.remedy = fmt::format("first align the rows of {}, which may have set that layout", cause->name);
    }
    const std::string verdict =
        is_tested && bytes > alignment
            ? fmt::format("is accessed {} bytes at a time only by threads that find their addresses aligned", bytes)
            : "isn't accessed 16 bytes at a time";
    findings_.add(traffic.where, Kind::refusal, fmt::format("{} {}: {}", tensor->name, verdict, obstacle.reason),
                  obstacle.remedy);
  }

  bool has_wider_atomic(const Traffic& traffic) const {
    return !traffic.is_scalar_only &&
           widest_atomic_add(traffic.global->dtype, roles_.front().target.features) > *traffic.widths.begin();
  }

  void uses(std::string text) { findings_.add(where_, Kind::instruction, std::move(text)); }

  void describe(const thread::Mma& mma) {
    const DType dtype = mma.a.array->dtype;
    uses(fmt::format("mma.sync {}, {} into {}", mma_form(mma_sync_instruction, dtype, mma.b.array->dtype).shape_name(8),
                     dtype == DType::f32 ? "tf32" : name_of(dtype), mma.c.array->dtype));
  }

  void describe(const thread::Wgmma& wgmma) {
    uses(fmt::format("wgmma {}, {} into {}, with {} in shared memory",
                     mma_form(wgmma_instruction, wgmma.a_type, wgmma.b_type).shape_name(wgmma.n),
                     wgmma.a_type == DType::f32 ? "tf32" : name_of(wgmma.a_type), wgmma.c.array->dtype,
                     wgmma.a.array ? "A in registers and B" : "A and B"));
  }

  void describe(const thread::TmaLoad& load) {
    uses(fmt::format("TMA load into {}: {}{}", load.target.buffer->name,
                     box_text(kernel_.plan.tensor_maps.at(load.map)),
                     load.multicast ? fmt::format(", multicast to {} blocks", kernel_.plan.cluster) : ""));
  }

  void describe(const thread::TmaStore& store) {
    uses(fmt::format("TMA {} from {}: {}", store.adds ? "reduce" : "store", store.source.buffer->name,
                     box_text(kernel_.plan.tensor_maps.at(store.map))));
  }

  void describe(const thread::PairArithmetic& pairs) {
    uses(fmt::format("{}x2 arithmetic", pairs.target.array->dtype));
  }

  void describe(const thread::TestAlignment& test) { tests_.push_back(&test); }

  void describe(const thread::If& branch) {
    for (const thread::TestAlignment* test : tests_) {
      if (!ir::uses(branch.condition, test->result)) continue;
      for_each_instruction(branch.then_body, [&](const thread::Stmt& stmt) {
        background_[key_of(stmt.where)].tested.insert(test->address.buffer);
      });
    }
  }

  void describe(const thread::AwaitFlag& wait) {
    findings_.add(where_, Kind::barrier, fmt::format("spins on {} with ld.acquire", wait.flag.buffer->name));
  }

  void describe(const thread::Signal& signal) {
    if (signal == thread::Signal::mbarrier_fence)
      findings_.add(where_, Kind::operation, "one thread sets up the mbarriers, and the others wait for it");
    if (signal == thread::Signal::cluster_wait) findings_.add(where_, Kind::barrier, "barrier.cluster");
  }

  void describe(const thread::Barrier& barrier) {
    const std::set<std::string>& guarded = background_[key_of(where_)].guarded;
    findings_.add(where_, Kind::barrier,
                  fmt::format("{} of {} threads{}{}", thread::barrier_wait_opcode(barrier.waits_apart), barrier.threads,
                              guarded.empty() ? "" : ", to order their uses of ", fmt::join(guarded, " and ")));
  }

  static void describe(const auto&) {}

  const thread::Kernel& kernel_;
  const Roles& roles_;
  Findings& findings_;
  std::map<const thread::Stmt*, BankPrediction> banks_;
  std::map<LineKey, Background> background_;
  std::int64_t largest_sweep_ = 0;
  std::vector<Traffic> traffic_;
  std::vector<const thread::TestAlignment*> tests_;
  Location where_;
};

}  // namespace

void add_instructions(const thread::Kernel& kernel, const Roles& roles, Findings& findings) {
  InstructionReader(kernel, roles, findings).read();
}

}  // namespace tilejit::explain
