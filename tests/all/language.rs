//! The rule language: what it computes, what it refuses, and what the matcher guarantees.

use crate::support::{Folder, assert_contains, assert_error, optimized};

const X: &str = "input \"x\" %x: f32[3, 3]\ninput \"w\" %w: f32[3, 3]\n";

/// The program after `simplify`, with some more rules.
fn simplified(rules: &str, statements: &str) -> tenon::Result<String> {
    optimized(&format!("{X}{statements}\noutput \"y\" %y"), &Folder::new().with_rules(rules), Some("simplify"))
}

#[test]
fn expressions_have_these_values() {
    let cases = [
        ("[-7 // 2, -7 % 2, -7 / 2, 2 KiB]", "[-4, 1, -3, 2048]"),
        ("[a * b for a in range(1, 3) for b in [10, 20] if a != b / 10]", "[20, 20]"),
        ("match [1, 2, 3] { [_] => [0], [first, ..middle, last] if first < last => [last, ..middle] }", "[3, 2]"),
        ("{ let a = 1; let [a, b] = [a + 1, a]; [a, b] }", "[2, 1]"),
        ("{ let twice = f -> n -> f(f(n)); let plus = twice(n -> n + 3); [plus(1)] }", "[7]"),
        ("[first(n for n in range(9) if n * n > 10), position([5], 6) ?? -1]", "[4, -1]"),
        ("sort_by(unique([3, 1, 3, 2]), n -> -n)", "[3, 2, 1]"),
        ("[(6 * n + 3) // 3, min(n, -1), i64(known(n > 0)), i64(known(n >= 0))]", "[2 * $n + 1, -1, 0, 1]"),
    ];
    for (expression, value) in cases {
        let rules = format!("fn value(n) = {expression}\nop show(x: T[n]) = literal(i64, [len(value(n))], value(n))");
        let text = optimized(
            "input \"x\" %x: f32[$n]\n%y = show(%x)\noutput \"y\" %y",
            &Folder::new().with_rules(&rules),
            Some("simplify"),
        );
        assert_contains(&text.unwrap(), &format!("{value})"));
    }
}

#[test]
fn a_wrong_file_is_refused_with_its_line_and_the_cause() {
    let cases = [
        ("rule r: exact relu(x) =>", "syntax error: expected an expression"),
        ("rule r: relu(x) => x", "`exact`, `real` or `approximate`"),
        ("rule r: exact trasnpose(x; perm) => x", "did you mean `transpose`?"),
        ("rule r: exact transpose(x) => x", "leaves out the attribute `perm`"),
        ("rule r: exact transpose(x; prem) => x", "did you mean `perm`?"),
        ("rule r: exact onnx.Clip(x) => x", "leaves out the operand `low`"),
        ("rule r: exact relu(input) => imput", "`imput` is not defined; did you mean `input`?"),
        ("rule r: exact relu(x) => transpose(x)", "needs the attribute `perm`"),
        ("rule r: exact relu(x, y) => x", "takes 1 operands, not 2"),
        ("rule r: exact relu(x) | sigmoid(y) => x", "must bind the same names"),
        ("rule r: exact if x then y else z => x", "cannot be a pattern"),
        ("fn f(x) = rank(x, x)", "takes 1 arguments, not 2"),
        ("fn f(x) = 1 fn f(y) = 2", "`f` is already declared"),
        ("op relu(x) = x", "already defined"),
        ("op f(..xs, y) = y", "only the last operand"),
        (&format!("fn f(x) = {}x{}", "(".repeat(5000), ")".repeat(5000)), "nested too deeply"),
        (&format!("fn f(x) = x{}", " + x".repeat(5000)), "nested too deeply"),
    ];
    for (rules, cause) in cases {
        let error = simplified(&format!("# A comment.\n\n{rules}"), "%y = -%x").expect_err(rules).to_string();
        assert_contains(&error, cause);
        assert_contains(&error, "user.pat:3:");
    }
}

#[test]
fn a_rule_that_goes_wrong_is_named() {
    let cases = [
        ("relu(x) => reshape(x, [9])", "the replacement is f32[9], but the value that it replaces is f32[3, 3]"),
        ("relu(x) => f64(x)", "the replacement is f64[3, 3]"),
        ("relu(x) => 1", "must give a tensor"),
        ("relu(x) if shape(x) => x", "expected a condition"),
        ("v @ relu(_) for u in users(v) => exp(u)", "depends on a user of the value"),
        ("relu(x) if forever(1) => x", "nested more than"),
        ("relu(x) if circular(1) => x", "`circular` depends on itself"),
        ("relu(x) if len(range(1 GiB)) > 0 => x", "out of fuel"),
    ];
    for (rule, cause) in cases {
        let rules =
            format!("fn forever(n) = forever(n + 1)\nfact circular(n) = circular(n)\nrule faulty: exact {rule}");
        let error = simplified(&rules, "%y = -relu(%x)").expect_err(rule).to_string();
        assert_contains(&error, cause);
        assert_contains(&error, "rule `faulty`");
    }
}

#[test]
fn running_out_of_fuel_names_the_rules_that_cycle() {
    let rules = "rule there: exact relu(x) => max(x, 0)\nrule back: exact max(x, 0) => relu(x)";
    assert_error(simplified(rules, "%y = relu(%x * 1)"), "these rules keep firing: `there`, `back`\n");
}

#[test]
fn a_rule_that_wraps_its_own_result_is_named() {
    let rules = "rule wrap: exact in any v @ (tensor [..] _) => tile(v, [])";
    let error = simplified(rules, "%t = tiles f32[3] [] {\n%u = tensor [i < 3] 1.0\nyield %u\n}\n%y = %t");
    assert_error(error, "nested more than 64 deep; these rules keep firing: `wrap`\n");
}

#[test]
fn a_failed_guard_tries_the_other_order_of_commutative_operands() {
    let rules = "rule r: exact a * b if name(b) == \"relu\" => -(a * -b)";
    for product in ["relu(%x) * %w", "%w * relu(%x)"] {
        assert_contains(&simplified(rules, &format!("%y = {product}")).unwrap(), "mul(%1, %3)");
    }
}

#[test]
fn patterns_match_these_and_miss_those() {
    let cases = [
        ("x * 0.1", "%x * 0.100000001", "%x * 0.1000001"),
        ("x * about(1.414, 1e-3)", "%x * 1.4142", "%x * 1.42"),
        ("x + 0", "%x + 0", "%x + 1e-9"),
        ("x - x", "%x - %x", "%x - %w"),
        ("softmax(x; axis = 1)", "onnx.Softmax(%x)", "onnx.Softmax(%x; axis = 0)"),
        ("onnx.Gemm(x, _, none; alpha = 1, ..)", "onnx.Gemm(%x, %w; transA = 1)", "onnx.Gemm(%x, %w, %w)"),
        ("onnx.Max(x, .., x)", "onnx.Max(%x, %w, %w, %x)", "onnx.Max(%x, %w, %x, %w)"),
        ("relu(x) | sigmoid(x)", "sigmoid(%x)", "tanh(%x)"),
    ];
    for (pattern, hit, miss) in cases {
        let fires = |value: &str| {
            simplified(&format!("rule r: exact {pattern} => cos(x)"), &format!("%y = {value}"))
                .unwrap()
                .contains("cos(")
        };
        assert!(fires(hit) && !fires(miss), "{pattern}");
    }
}

#[test]
fn one_rule_replaces_several_roots_at_once() {
    let rules = "
        rule merge_products: exact
          a @ matmul(x, u)
          for b @ matmul(x, v) in users(x)
          if a != b
          let both = matmul(x, concat(u, v; axis = 1))
          => replace([a, b], [slice(both; starts = [0, at], steps = [1, 1], sizes = [3, 3]) for at in [0, 3]])";
    let text = simplified(rules, "%y = matmul(%x, %w) - matmul(%x, -%w)").unwrap();
    assert_eq!((text.matches("matmul(").count(), text.matches("slice(").count()), (1, 2), "{text}");
}

#[test]
fn a_rule_is_tried_again_when_what_it_looked_at_changes() {
    // The sine has two users until a later op is rewritten.
    let rules = "
        fact is_private(v) = use_count(v) == 1
        rule late: exact relu(x @ sin(_)) if is_private(x) => tanh(x)
        rule free: exact sigmoid(sin(x)) => x";
    assert_contains(&simplified(rules, "%s = sin(%x)\n%y = relu(%s) - sigmoid(%s)").unwrap(), "tanh(");
}

#[test]
fn a_definition_cannot_look_at_the_graph() {
    assert_error(simplified("op f(x) = if use_count(x) > 1 then x else -x", "%y = f(%x)"), "cannot look at the graph");
}

#[test]
fn a_users_function_hides_a_stock_one_only_from_users_files() {
    let text = simplified(
        "fn pick(a, b) = a\nrule r: exact relu(x) => pick(x, 0)",
        "%y = relu(transpose(transpose(%x; perm = [1, 0]); perm = [1, 0]))",
    );
    assert_contains(&text.unwrap(), "output \"y\" %0");
}

#[test]
fn files_as_people_save_them_work() {
    let rules = "\u{feff}# Déjà vu.\r\nrule r: exact\r\n\trelu(x) => cos(x)\r\n";
    for rules in [rules, &rules.replace('\n', "")] {
        assert_contains(&simplified(rules, "%y = relu(%x)\r").unwrap(), "cos(");
    }
}
