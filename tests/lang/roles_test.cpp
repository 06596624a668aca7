#include "lang/tracing.hpp"

namespace tilejit::test {
namespace {

void role(const Body& body) { T::Role("", {}, body); }

}  // namespace

TEST_CASE("roles and events are recorded") {
  const auto two_roles = [] {
    const T::Event first("ready"), second("ready");
    T::Role("a", {.threads = 32}, [&] { T::set(first), T::wait(second); });
    T::Role("b", {}, [&] { T::wait(first), T::set(second); });
  };
  CHECK_THAT(statements_of(two_roles),
             contains(R"(role "a" threads 32)") && contains(R"(set 0 "ready")") && contains(R"(wait 1 "ready")"));
}

TEST_CASE("roles stand directly in a Kernel, with no work beside them") {
  CHECK_THAT(error_of([] { role({}); }), contains("must stand inside a Kernel"));
  CHECK_THAT(kernel_error_of([] { role([] { role({}); }); }), contains("can't stand inside the Role"));
  CHECK_THAT(kernel_error_of([] { T::If(true, [] { role({}); }); }), contains("can't stand inside the If"));
  const auto persistent = [](int teams) {
    return [=] {
      for (auto block : T::Persistent(1, {.teams = teams})) role({});
    };
  };
  CHECK(error_of(persistent(1)) == "no error");
  CHECK_THAT(error_of(persistent(2)), contains("teams is 2, but this kernel has roles"));
  CHECK_THAT(kernel_error_of([] { T::clear(T::alloc_shared({4}, T::f32)), role({}); }), contains("Move this into one"));
  CHECK_THAT(kernel_error_of([] { role({}), T::alloc_var(T::i32, 0); }), contains("Move this into one"));
}

TEST_CASE("roles and events have limits") {
  CHECK_THAT(kernel_error_of([] { T::Role("a", {.threads = 48}, {}); }), contains("Role: threads is 48"));
  CHECK_THAT(kernel_error_of([] { T::Role("a", {.threads = 1024}, {}), role({}); }), contains("come to 1152 threads"));
  const auto with_events = [](int count) {
    return [=] {
      for (int number = 0; number < count; ++number) const T::Event event;
      role({});
    };
  };
  CHECK(kernel_error_of(with_events(14)) == "no error");
  CHECK_THAT(kernel_error_of(with_events(15)), contains("more than 15 roles and events"));
}

TEST_CASE("roles share only memory and values that none of them changes") {
  const auto fragment = [] {
    const auto x = T::alloc_fragment({4}, T::f32, "x");
    role([&] { T::clear(x); });
  };
  CHECK_THAT(kernel_error_of(fragment), contains("x is in registers, which roles don't share"));
  const auto changed_value = [] {
    const T::Tensor x("X", {1}, T::i32);
    const auto before = x(0);
    role([&] { T::print("before", before); });
    role([&] { x(0) = 1; });
  };
  CHECK_THAT(kernel_error_of(changed_value), contains("X is read outside the roles, and a role writes it"));
}

TEST_CASE("an event leads from one role to one other") {
  const auto error_with = [](const std::function<void(const T::Event&)>& body) {
    return kernel_error_of([&] { body(T::Event("e")); });
  };
  const auto sets = [](const T::Event& e) { role([&] { T::set(e); }); };
  const auto waits = [](const T::Event& e) { role([&] { T::wait(e); }); };
  CHECK_THAT(error_with(sets), contains("race: no role waits for e"));
  CHECK_THAT(error_with(waits), contains("deadlock: no role sets e"));
  CHECK_THAT(error_with([&](auto& e) { sets(e), sets(e), waits(e); }), contains("role0 sets e too"));
  CHECK_THAT(error_with([&](auto& e) { sets(e), waits(e), waits(e); }), contains("role1 waits for e too"));
  CHECK_THAT(error_with([](auto& e) { role([&] { T::set(e), T::wait(e); }); }), contains("both sets and waits"));
  CHECK_THAT(error_with([](auto& e) { T::set(e); }), contains("set must stand inside a Role"));
  CHECK_THAT(kernel_error_of([] { role([] { const T::Event late; }); }), contains("directly in a Kernel"));
  const auto in_parallel = [](const T::Event& e) {
    role([&] {
      for (auto i : T::Parallel(4)) T::wait(e);
    });
  };
  CHECK_THAT(error_with(in_parallel), contains("can't stand inside the Parallel"));
}

TEST_CASE("a channel is recorded with its slots and tiles") {
  const auto two_roles = [] {
    const T::Channel channel("c", {T::alloc_shared({4}, T::f32, "x")}, {.slots = 3});
    role([&] { T::acquire(channel), T::commit(channel); });
    role([&] { T::wait(channel), T::release(channel); });
  };
  CHECK_THAT(statements_of(two_roles), contains(R"(acquire 0 "c" slots 3 of [x])") && contains(R"(commit 0 "c")") &&
                                           contains(R"(wait 0 "c")") && contains(R"(release 0 "c")"));
}

TEST_CASE("a channel has up to 32 slots of shared tiles that are its own") {
  const auto shared = [] { return T::alloc_shared({4}, T::f32, "x"); };
  CHECK_THAT(kernel_error_of([] { T::Channel("c", {}, {.slots = 0}); }), contains("slots is 0"));
  CHECK_THAT(kernel_error_of([] { T::Channel("c", {}, {.slots = 33}); }), contains("from 1 to 32"));
  CHECK_THAT(kernel_error_of([] { T::Channel("c", {T::alloc_fragment({4}, T::f32)}); }), contains("is in registers"));
  CHECK_THAT(kernel_error_of([] { role([] { const T::Channel late; }); }), contains("directly in a Kernel"));
  const auto in_two = [&] {
    const auto x = shared();
    const T::Channel first("first", {x}), second("second", {x});
  };
  CHECK_THAT(kernel_error_of(in_two), contains("is in the channel first already"));
}

TEST_CASE("a channel leads from one role to others, which touch its tiles only in a slot that they hold") {
  using Use = std::function<void(const T::Channel&, const T::Tile&)>;
  const auto error_with = [](const std::vector<Use>& roles) {
    return kernel_error_of([&] {
      const auto x = T::alloc_shared({4}, T::f32, "x");
      const T::Channel c("c", {x});
      for (const Use& use : roles) role([&] { use(c, x); });
    });
  };
  const Use writes = [](auto& c, auto& x) { T::acquire(c), T::clear(x), T::commit(c); };
  const Use reads = [](auto& c, auto& x) { T::wait(c), T::print("x", x), T::release(c); };
  CHECK(error_with({writes, reads, reads}) == "no error");
  CHECK_THAT(error_with({writes}), contains("no role waits for c"));
  CHECK_THAT(error_with({reads}), contains("deadlock: no role commits c"));
  CHECK_THAT(error_with({writes, writes, reads}), contains("role0 writes c too"));
  CHECK_THAT(error_with({[&](auto& c, auto& x) { writes(c, x), reads(c, x); }}), contains("both writes and reads c"));

  const auto as_reader = [&](const Use& use) { return error_with({writes, use}); };
  CHECK_THAT(as_reader([](auto& c, auto&) { T::wait(c); }), contains("this wait of c has no release after it"));
  CHECK_THAT(as_reader([](auto& c, auto&) { T::wait(c), T::wait(c); }), contains("still holds the slot of c"));
  CHECK_THAT(as_reader([](auto& c, auto&) { T::wait(c), T::If(true, [&] { T::release(c); }); }),
             contains("this release of c has no wait before it in the same body"));
  CHECK_THAT(as_reader([](auto& c, auto& x) { T::wait(c), T::clear(x), T::release(c); }), contains("can't write x"));
  CHECK_THAT(as_reader([&](auto& c, auto& x) { reads(c, x), T::print("x", x); }), contains("no slot of it is held"));
  CHECK_THAT(error_with({[](auto& c, auto&) { T::acquire(c); }, reads}), contains("acquire of c has no commit"));
  CHECK_THAT(kernel_error_of([] { T::acquire(T::Channel()); }), contains("acquire must stand inside a Role"));
}

}  // namespace tilejit::test
