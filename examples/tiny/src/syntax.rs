//! From text to trees.

use std::iter::Peekable;

pub struct Program {
    pub definitions: Vec<Definition>,
    /// Names and numbers of fields.
    pub classes: Vec<(String, u16)>,
}

pub struct Definition {
    pub name: String,
    pub line: u32,
    pub may_compile: bool,
    pub parameters: usize,
    /// With the parameters, which come first.
    pub variables: usize,
    pub body: Vec<Expression>,
}

pub struct Expression {
    pub line: u32,
    pub form: Form,
    pub parts: Vec<Expression>,
}

#[derive(Clone, Copy)]
pub enum Form {
    Number(i64),
    Get(usize),
    Set(usize),
    Add,
    Subtract,
    Multiply,
    Less,
    If,
    While,
    /// Built-in functions are numbered after the program's own.
    Call(usize),
}

/// Names and numbers of arguments.
pub const BUILT_INS: [(&str, usize); 8] = [
    ("burn", 1),
    ("each", 3),
    ("forget", 1),
    ("push", 2),
    ("clear", 1),
    ("length", 1),
    ("collect", 0),
    ("trace", 1),
];
pub const MAX_ARGUMENTS: usize = 4;
const MAX_NESTING: usize = 200;

struct Tree<'a> {
    line: u32,
    /// Empty for a list.
    word: &'a str,
    items: Vec<Tree<'a>>,
}

fn read<'a>(
    tokens: &mut Peekable<impl Iterator<Item = (u32, &'a str)>>,
    nesting: usize,
) -> Result<Tree<'a>, String> {
    let (line, word) = tokens.next().ok_or("a bracket is not closed")?;
    if word == ")" || nesting > MAX_NESTING {
        return Err(format!("line {line}: there are too many brackets"));
    }
    let mut items = Vec::new();
    while word == "(" && tokens.next_if(|&(_, next)| next == ")").is_none() {
        items.push(read(tokens, nesting + 1)?);
    }
    Ok(Tree { line, word: word.trim_start_matches('('), items })
}

pub fn parse(source: &str) -> Result<Program, String> {
    let spaced = source.replace('(', " ( ").replace(')', " ) ");
    let lines = (1..).zip(spaced.lines().map(|text| text.split(';').next().unwrap_or_default()));
    let mut tokens =
        lines.flat_map(|(line, text)| text.split_whitespace().map(move |word| (line, word))).peekable();
    let (mut trees, mut functions, mut classes) = (Vec::new(), Vec::new(), Vec::new());
    while tokens.peek().is_some() {
        let tree = read(&mut tokens, 0)?;
        match &tree.items[..] {
            [Tree { word: "fn" | "cold", .. }, name, parameters, _, ..]
                if parameters.items.len() <= MAX_ARGUMENTS =>
            {
                functions.push((name.word, parameters.items.len()));
            }
            [Tree { word: "class", .. }, name, fields] => {
                let fields = fields
                    .word
                    .parse()
                    .map_err(|_| format!("line {}: expected (class NAME FIELDS)", tree.line))?;
                classes.push((name.word.to_owned(), fields));
                continue;
            }
            _ => return Err(format!("line {}: expected (fn NAME (PARAMETERS) BODY...)", tree.line)),
        }
        trees.push(tree);
    }
    functions.extend(BUILT_INS);
    let define = |Tree { line, items, .. }: &Tree<'_>| {
        let mut scope = Scope {
            functions: &functions,
            classes: &classes,
            variables: items[2].items.iter().map(|tree| tree.word.into()).collect(),
        };
        let body = scope.all(&items[3..])?;
        let (name, may_compile) = (items[1].word.into(), items[0].word == "fn");
        Ok(Definition {
            name,
            line: *line,
            may_compile,
            parameters: items[2].items.len(),
            variables: scope.variables.len(),
            body,
        })
    };
    let definitions = trees.iter().map(define).collect::<Result<_, String>>()?;
    Ok(Program { definitions, classes })
}

struct Scope<'a> {
    functions: &'a [(&'a str, usize)],
    classes: &'a [(String, u16)],
    variables: Vec<String>,
}

impl Scope<'_> {
    fn all(&mut self, trees: &[Tree<'_>]) -> Result<Vec<Expression>, String> {
        trees.iter().map(|tree| self.one(tree)).collect()
    }

    fn one(&mut self, &Tree { line, word, ref items }: &Tree<'_>) -> Result<Expression, String> {
        let variable = |scope: &Self, name: &str| scope.variables.iter().position(|known| known == name);
        let function = |name: &str| self.functions.iter().position(|&(known, _)| known == name);
        let Some((head, mut rest)) = items.split_first() else {
            let form = word.parse().ok().map(Form::Number).or(variable(self, word).map(Form::Get));
            let form = form.or(function(word)
                .or(self.classes.iter().position(|(name, _)| name == word))
                .map(|number| Form::Number(number as i64)));
            return Ok(Expression {
                line,
                form: form.ok_or(format!("line {line}: '{word}' is not defined"))?,
                parts: Vec::new(),
            });
        };
        let form = match (head.word, rest.len()) {
            ("+", 2) => Form::Add,
            ("-", 2) => Form::Subtract,
            ("*", 2) => Form::Multiply,
            ("<", 2) => Form::Less,
            ("if", 3) => Form::If,
            ("while", 1..) => Form::While,
            ("set", 2) => {
                let slot = variable(self, rest[0].word).unwrap_or(self.variables.len());
                self.variables.extend((slot == self.variables.len()).then(|| rest[0].word.into()));
                rest = &rest[1..];
                Form::Set(slot)
            }
            (name, count) => {
                let number = function(name).filter(|&number| self.functions[number].1 == count);
                Form::Call(
                    number
                        .ok_or(format!("line {line}: there is no '{name}' that takes {count} arguments"))?,
                )
            }
        };
        Ok(Expression { line, form, parts: self.all(rest)? })
    }
}
