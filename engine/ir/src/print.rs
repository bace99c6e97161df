//! The text form. Its expressions are those of the rule language, which is what reads it back.
//!
//! Values are numbered in the order that they run, and a region's inputs go by the names of the operands, so equal
//! programs print alike.

use std::fmt::Write;

use rustc_hash::FxHashMap;

use crate::{
    Action, Attribute, Constant, Control, DType, Expr, Function, Graph, Loop, MAX_EXTENT, Named, Node, Number, OpData,
    OpKind, Primitive, Program, Reduce, Scalar, Schedule, Symbol, Tensor, Value,
};

/// The version of the text form, which is its first line.
pub const FORMAT_VERSION: u32 = 1;

/// Constants of more elements than this are printed by name.
const MAX_SPELLED: usize = 64;

/// A program as text.
#[derive(Debug, Default)]
pub struct Printed {
    /// The text.
    pub text: String,
    /// The constants that the text only names.
    pub weights: Vec<(String, Tensor)>,
}

/// Prints a program.
pub fn print(program: &Program) -> Printed {
    print_with(Printer::default(), program)
}

/// Text for comparing the stages of one program. Each value is named by its label, and is given one if it has none.
pub fn print_labelled(program: &mut Program) -> String {
    let graph = &mut program.graph;
    for value in Vec::from_iter(graph.order().into_iter().flat_map(|op| graph.op(op).results.clone())) {
        let label = graph.label(value).cloned().unwrap_or_else(|| value.to_string().into());
        graph.set_label(value, label);
    }
    print_with(Printer { uses_labels: true, ..Printer::default() }, program).text
}

fn print_with(mut printer: Printer, program: &Program) -> Printed {
    printer.line(0, format!("tenon {FORMAT_VERSION}"));
    let (signed, extents): (Vec<_>, Vec<_>) = program.all_symbols().into_iter().partition(Symbol::is_signed);
    for symbol in extents.iter().filter(|symbol| symbol.max != MAX_EXTENT) {
        printer.line(0, format!("extent ${} <= {}", symbol.name, symbol.max));
    }
    signed.iter().for_each(|symbol| printer.line(0, format!("signed ${}", symbol.name)));
    let mut inputs = Vec::new();
    for (name, ty) in program.input_names.iter().zip(program.input_types()) {
        let value = printer.next_name();
        printer.line(0, format!("input {} {value}: {ty}", quoted(name)));
        inputs.push(value);
    }
    program.guards.iter().for_each(|guard| printer.line(0, format!("guard {guard}")));
    let outputs = printer.graph(&program.graph, inputs, 0);
    for (position, value) in outputs.iter().enumerate() {
        let role =
            program.output_names.get(position).map_or("anchor".into(), |name| format!("output {}", quoted(name)));
        printer.line(0, format!("{role} {value}"));
    }
    printer.printed
}

#[derive(Default)]
struct Printer {
    printed: Printed,
    values: usize,
    uses_labels: bool,
    weight_names: FxHashMap<Constant, String>,
    taken: FxHashMap<String, usize>,
}

impl Printer {
    /// Prints a graph's ops and returns the names of its outputs.
    fn graph(&mut self, graph: &Graph, inputs: Vec<String>, depth: usize) -> Vec<String> {
        let program_inputs = inputs.len();
        let mut names: FxHashMap<Value, String> = graph.inputs().iter().copied().zip(inputs).collect();
        for op in graph.order() {
            let op = graph.op(op);
            let operands: Vec<String> = op.operands.iter().map(|operand| names[operand].clone()).collect();
            let mut name = |&result: &Value| match graph.label(result).filter(|_| self.uses_labels && depth == 0) {
                Some(label) => {
                    // The values of each region are numbered afresh.
                    self.values = program_inputs;
                    format!("%{label}")
                }
                None => self.next_name(),
            };
            let results: Vec<String> = op.results.iter().map(&mut name).collect();
            let right = self.op(graph, op, &operands);
            self.line(depth, format!("{} = {right}", results.join(", ")));
            if let Some(region) = op.kind.region() {
                let outputs = self.graph(region, operands, depth + 1);
                self.line(depth + 1, format!("yield {}", outputs.join(", ")));
                self.line(depth, "}".into());
            }
            names.extend(op.results.iter().copied().zip(results));
        }
        graph.outputs().iter().map(|output| names[output].clone()).collect()
    }

    fn op(&mut self, graph: &Graph, op: &OpData, operands: &[String]) -> String {
        match &op.kind {
            OpKind::Constant(constant) => self.constant(constant),
            OpKind::Literal(ty, contents) => {
                let element = |it: &Scalar| ScalarText { operands }.text(it, ty.dtype != DType::U64).0;
                format!("literal({}, {}, {})", ty.dtype, list(ty.shape.iter()), list(contents.iter().map(element)))
            }
            OpKind::Named(named) => {
                let types: Vec<String> = op.results.iter().map(|&result| graph.ty(result).to_string()).collect();
                format!("{} : {}", self.named(named, operands), types.join(", "))
            }
            OpKind::Structured(op) => {
                let body = ScalarText { operands }.text(&op.body, false).0;
                format!("tensor {} {body}{}", binders(&op.loops), schedule(&op.schedule))
            }
            OpKind::Reshape(ty) => format!("reshape({}, {})", operands[0], list(ty.shape.iter())),
            OpKind::Primitive(primitive) => {
                let setting = match primitive {
                    Primitive::Scan(combiner) | Primitive::Scatter(Some(combiner)) => quoted(combiner.name()),
                    Primitive::Scatter(None) => "none".into(),
                    Primitive::Sort(count) => count.to_string(),
                };
                format!("{}({}, {setting})", primitive.name(), operands.join(", "))
            }
            OpKind::Control(op) => control(op, operands),
            OpKind::Tiles(tiles) => {
                let loops =
                    list(tiles.loops.iter().map(|it| format!("{} = axis {} by {}", it.counter, it.axis, it.size)));
                let merged = if tiles.merged { " merged" } else { "" };
                let threads =
                    if tiles.threads == Expr::ONE { String::new() } else { format!(" threads {}", tiles.threads) };
                format!("tiles {} {loops}{merged}{threads} {{", tiles.ty)
            }
            OpKind::Dispatch(_) | OpKind::Global(_) => format!("{} {{", op.kind.name()),
        }
    }

    fn named(&mut self, named: &Named, operands: &[String]) -> String {
        let mut operands = operands.to_vec();
        named.absent.iter().for_each(|&position| operands.insert(position, "none".into()));
        let attributes: Vec<String> =
            named.attributes.iter().map(|(name, it)| format!("{name} = {}", self.attribute(it))).collect();
        let separator = if attributes.is_empty() { "" } else { "; " };
        format!("{}({}{separator}{})", named.name, operands.join(", "), attributes.join(", "))
    }

    fn attribute(&mut self, attribute: &Attribute) -> String {
        match attribute {
            Attribute::None => "none".into(),
            Attribute::Index(index) => index.to_string(),
            Attribute::Number(number) => number.to_string(),
            Attribute::Text(text) => quoted(text),
            Attribute::DType(dtype) => dtype.to_string(),
            Attribute::List(items) => list(items.iter().map(|item| self.attribute(item))),
            Attribute::Tensor(constant) => self.constant(constant),
        }
    }

    fn constant(&mut self, constant: &Constant) -> String {
        let tensor = &constant.tensor;
        let (dtype, shape) = (tensor.dtype(), list(tensor.shape()));
        if tensor.count() <= MAX_SPELLED {
            return format!("constant({dtype}, {shape}, {})", list(tensor.numbers().map(|it| number(it, true))));
        }
        let name = self.weight_names.entry(constant.clone()).or_insert_with(|| {
            let mut name = constant.name.as_deref().unwrap_or("weight").to_string();
            while let Some(repeats) = self.taken.get_mut(&name) {
                *repeats += 1;
                name = format!("{name}.{repeats}");
            }
            self.taken.insert(name.clone(), 0);
            self.printed.weights.push((name.clone(), tensor.clone()));
            name
        });
        format!("weight({dtype}, {shape}, {})", quoted(name))
    }

    fn next_name(&mut self) -> String {
        self.values += 1;
        format!("%{}", self.values - 1)
    }

    fn line(&mut self, depth: usize, text: String) {
        writeln!(self.printed.text, "{:1$}{text}", "", 2 * depth).expect("writing to a string cannot fail");
    }
}

/// How tightly text binds, loosest first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Binding {
    Open,
    Comparison,
    Sum,
    Product,
    Token,
}

struct ScalarText<'a> {
    operands: &'a [String],
}

impl ScalarText<'_> {
    /// `typed` says that the context gives a bare number its type.
    fn text(&self, scalar: &Scalar, typed: bool) -> (String, Binding) {
        let plain = |it: &Scalar| self.text(it, false).0;
        match scalar.node() {
            Node::Number(it) => (number(*it, typed), Binding::Token),
            Node::Index(it) => (it.to_string(), if it.is_one_token() { Binding::Token } else { Binding::Comparison }),
            Node::Read(read) => {
                let text = format!("{}{}", self.operands[read.tensor as usize], list(read.indices.iter().map(plain)));
                match &read.default {
                    Some(default) => (format!("{text} ?? {}", self.text(default, true).0), Binding::Open),
                    None => (text, Binding::Token),
                }
            }
            Node::Cast(inner) => (format!("{}({})", scalar.dtype(), plain(inner)), Binding::Token),
            Node::Reduce(reduce) => {
                let keyword =
                    Reduce::KEYWORDS.iter().find(|(combiner, _)| *combiner == reduce.combiner).map_or("", |it| it.1);
                (format!("{keyword} {} {}", binders(&reduce.loops), plain(&reduce.body)), Binding::Open)
            }
            Node::Apply(function, arguments) => self.apply(*function, arguments),
        }
    }

    fn apply(&self, function: Function, arguments: &[Scalar]) -> (String, Binding) {
        let typed = function != Function::FromBits
            && arguments[usize::from(function == Function::Select)..].iter().any(|it| it.as_number().is_none());
        let (symbol, binding) = match function {
            Function::Add => ("+", Binding::Sum),
            Function::Sub => ("-", Binding::Sum),
            Function::Mul => ("*", Binding::Product),
            Function::Div => ("/", Binding::Product),
            Function::Equal => ("==", Binding::Comparison),
            Function::Less => ("<", Binding::Comparison),
            Function::LessEqual => ("<=", Binding::Comparison),
            _ => {
                let arguments: Vec<String> = arguments.iter().map(|it| self.text(it, typed).0).collect();
                return (format!("{}({})", function.name(), arguments.join(", ")), Binding::Token);
            }
        };
        let side = |position: usize| {
            let (text, own) = self.text(&arguments[position], typed);
            let chains = position == 0 && own == binding && binding != Binding::Comparison;
            if own > binding || chains { text } else { format!("({text})") }
        };
        (format!("{} {symbol} {}", side(0), side(1)), binding)
    }
}

fn number(number: Number, typed: bool) -> String {
    match number.dtype() {
        // Integer literals are i64, and a cast to u64 wraps them.
        DType::U64 if number.to_i128() > i64::MAX.into() => format!("u64({})", number.to_bits() as i64),
        dtype if typed || dtype == DType::Bool => number.to_string(),
        dtype => format!("{dtype}({number})"),
    }
}

fn control(op: &Control, operands: &[String]) -> String {
    let operands = match op.action {
        Action::Choose(first) => format!("{}; {}", operands[..=first].join(", "), operands[first + 1..].join(", ")),
        _ => operands.join(", "),
    };
    let symbols: Vec<String> = op.defines.iter().map(|symbol| format!("${}", symbol.name)).collect();
    let defines = if symbols.is_empty() { String::new() } else { format!(" defines {}", symbols.join(", ")) };
    let types: Vec<String> = op.types.iter().map(|ty| ty.to_string()).collect();
    format!("control {}({operands}){defines} : {}", op.action.name(), types.join(", "))
}

fn binders(loops: &[Loop]) -> String {
    list(loops.iter().map(|it| format!("{it} < {}", it.extent)))
}

fn schedule(schedule: &Schedule) -> String {
    match schedule {
        Schedule::Plain => String::new(),
        Schedule::Hint(note) => format!(" with hint({})", quoted(note)),
        Schedule::Vectorize(unroll) => format!(" with vectorize({unroll})"),
        Schedule::VectorizeReductions(unroll) => format!(" with vectorize_reductions({unroll})"),
        Schedule::Spread(ways) => format!(" with spread({})", list(ways)),
        Schedule::Microkernel(name, settings) => format!(" with microkernel({}, {})", quoted(name), list(settings)),
    }
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    format!("[{}]", items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", "))
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n").replace('\r', "\\r"))
}
