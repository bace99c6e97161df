//! The commands that examine rules and what they do to a model: `check`, `explain`, `verify` and `report`.

use std::io::Write;
use std::sync::{Mutex, mpsc};

use super::arguments::{Check, Explain, Report, Verify};
use super::output::{Sources, announce};
use super::progress::{self, while_showing};
use super::{Outcome, warn_of_idle_rules};
use crate::check::{self, Finding, Subject};
use crate::explain::{counted, named};
use crate::verify::{Culprit, Verdict, Verifier};
use crate::{Compiler, Model, Source, golden};

pub fn check(arguments: &Check, out: &mut impl Write) -> Outcome {
    let options = &arguments.common.options()?;
    let mut subjects = check::subjects(&arguments.paths, options)?;
    subjects.retain(|subject| arguments.rule.is_empty() || arguments.rule.contains(&subject.rule));
    if subjects.is_empty() {
        return Err("there are no such rules at those paths".into());
    }
    let files = &golden::find_near(&arguments.paths)?;
    // Each rule has a channel, so that the findings print in order.
    let (senders, findings): (Vec<_>, Vec<_>) = subjects.iter().map(|_| mpsc::channel()).unzip();
    let (work, bar) = (&Mutex::new(subjects.iter().zip(senders)), progress::bar("checking", subjects.len() as u64));
    let [passed, unchecked, failed] = std::thread::scope(|scope| {
        for _ in 0..options.thread_count() {
            scope.spawn(move || {
                while let Some((subject, sender)) = work.lock().ok().and_then(|mut work| work.next()) {
                    if sender.send(subject.check(options, files)).is_err() {
                        break;
                    }
                }
            });
        }
        let mut counts = [0; 3];
        for (subject, finding) in bar.wrap_iter(subjects.iter().zip(findings)) {
            let finding = finding.recv()??;
            bar.suspend(|| describe(subject, &finding, out))?;
            counts[match finding {
                Finding::Passed { .. } => 0,
                Finding::Unchecked(Some(_)) => 1,
                _ => 2,
            }] += 1;
        }
        Outcome::Ok(counts)
    })?;
    writeln!(out, "{passed} passed, {unchecked} unchecked but with a golden file, {failed} failed")?;
    if failed == 0 { Ok(()) } else { Err("some rules failed".into()) }
}

fn describe(Subject { rule, file, .. }: &Subject, finding: &Finding, out: &mut impl Write) -> std::io::Result<()> {
    match finding {
        Finding::Passed { instances, error } => {
            let error =
                error.map_or(String::new(), |error| format!("; it is approximate, with errors up to {error:.1e}"));
            writeln!(out, "passed     {rule}: {}{error}", counted(*instances, "instance", "instances"))
        }
        Finding::Unchecked(Some(golden)) => {
            writeln!(out, "unchecked  {rule}: no instance was found, but it fires in {}", golden.display())
        }
        Finding::Unchecked(None) => {
            writeln!(
                out,
                "UNCHECKED  {rule} ({file}): no instance was found, and it fires in no golden file that passes"
            )
        }
        Finding::Shadowed(earlier) => {
            writeln!(out, "SHADOWED   {rule} ({file}): `{earlier}` always fires in its place")
        }
        Finding::Refuted { reason, golden } => {
            writeln!(
                out,
                "REFUTED    {rule} ({file}): {reason}\n\n# Saved in this folder, this is a golden file.\n{golden}"
            )
        }
    }
}

pub fn explain(arguments: &Explain, out: &mut impl Write) -> Outcome {
    let (options, node) = (arguments.common.options()?, arguments.node.as_deref());
    let compiler = Compiler::new(&options)?;
    let import = || compiler.import(&Source::read(&arguments.model)?.fetching(&options.fetch)?);
    let program = match if arguments.exported { compiler.expose(&arguments.model) } else { import() } {
        // Rules still run on such a model when it is written as ONNX.
        Err(crate::Error::Onnx(error)) if !arguments.exported => {
            eprintln!("note: this is about the part that `--emit onnx` rewrites, since {error}");
            compiler.expose(&arguments.model)?
        }
        program => program?,
    };
    let text = while_showing("explaining", || match (&arguments.rule, &arguments.fact, node) {
        (Some(rule), ..) => compiler.explain_rule(program, rule, node),
        (_, Some(fact), Some(node)) => compiler.explain_fact(program, fact, node, arguments.after.as_deref()),
        _ => unreachable!("the grammar asks for one or the other"),
    })?;
    Ok(write!(out, "{text}")?)
}

pub fn verify(arguments: &Verify, out: &mut impl Write) -> Outcome {
    let options = arguments.common.options()?;
    let verifier = while_showing("compiling", || Verifier::new(&arguments.model, &options))?;
    let (model, inputs) = arguments.samples.for_model(verifier.model())?;
    let verifier = verifier.feeding(model.inputs().iter().map(|(name, _)| name))?;
    match while_showing("comparing", || verifier.verify(&Vec::from_iter(&inputs), arguments.tolerance))? {
        Verdict::Agrees(count) => {
            Ok(writeln!(out, "the outputs agree after {}", counted(count, "rule application", "rule applications"))?)
        }
        Verdict::RuleAtFault(Culprit { rule, step, node, place: (number, count), difference }) => {
            writeln!(out, "at fault: rule `{rule}` at {}, in step `{step}`", named(&node))?;
            writeln!(
                out,
                "It is application {number} of {count}. The outputs agree before it, and after it {difference}."
            )?;
            Err("the outputs differ".into())
        }
        Verdict::TargetAtFault(difference) => {
            writeln!(out, "No rule is at fault, but in the target's code {difference}.")?;
            Err("the outputs differ".into())
        }
    }
}

pub fn report(arguments: &Report, out: &mut impl Write) -> Outcome {
    let options = arguments.common.options()?;
    Sources { model: &arguments.model, options: &options }.check_page(&arguments.output)?;
    let model = while_showing("compiling", || Model::load(&arguments.model, &options))?;
    let ((model, inputs), title) = (arguments.samples.for_model(&model)?, arguments.model.display().to_string());
    let inputs = Vec::from_iter(&inputs);
    // Generated inputs may not suit the model, and the rest of the page is still of use.
    if arguments.samples.are_given() {
        while_showing("running", || model.run(&inputs))?;
    }
    let page = while_showing("describing", || model.report(&title, &inputs))?;
    warn_of_idle_rules(model.idle_rules());
    crate::write_files(&[(arguments.output.clone(), page.into_bytes())])?;
    announce(&arguments.output, "", out)
}
