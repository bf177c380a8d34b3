"""The grammar, for lark's LALR parser.

Unlike Milvus's, `not` binds more loosely than a comparison and the bitwise operators more tightly. That gives a
meaning to `not a == 1` and `a & 4 == 4`, which Milvus refuses, and changes no filter that it accepts.
"""

from segrank.ranking.filters.literals import LIST_HEAD, NUMBER, STRING

GRAMMAR = rf"""
?start: any
?any: all (_or all)*
?all: negation (_and negation)*
?negation: _not negation                 -> not
    | "exists"i operand                  -> exists
    | bit_or (_comparator bit_or)+       -> comparison
    | bit_or _relation bit_or            -> relation
    | bit_or "is"i "not"i? _state        -> is
    | bit_or

?bit_or: bit_xor | bit_or "|" bit_xor    -> binary
?bit_xor: bit_and | bit_xor "^" bit_and  -> binary
?bit_and: shift | bit_and "&" shift      -> binary
?shift: sum | shift _shift sum           -> binary
?sum: product | sum _sign product        -> binary
?product: signed | product _times signed -> binary
?signed: power | (_sign | "~") signed    -> unary
?power: operand | power "**" exponent    -> binary
?exponent: operand | _sign exponent      -> unary

?operand: (NUMBER | STRING | "true"i | "false"i)   -> literal
    | NAME STRING                                  -> tagged
    | (NAME | QUOTED_NAME)                         -> name
    | TEMPLATE                                     -> template
    | ("[" | LIST_HEAD) _items? "]"                -> list
    | NAME "(" _arguments? ")"                     -> call
    | operand "[" any "]"                          -> subscript
    | "(" any ")"                                  -> group
_items: any ("," any)* ","?
_arguments: argument ("," argument)*
?argument: any | NAME "=" any            -> option

_or: "or"i | "||"
_and: "and"i | "&&"
_not: "not"i | "!"
_comparator: "==" | "!=" | "<" | "<=" | ">" | ">="
_relation: "not"i? ("in"i | "like"i) | "=~" | "!~"
_state: NAME | "true"i | "false"i
_shift: "<<" | ">>"
_sign: "+" | "-"
_times: "*" | "/" | "%"

NAME: /(?:[^\W\d]|\$)(?:\w|[^\s -~])*+/
QUOTED_NAME: /`(?:[^`]|``)++`/
TEMPLATE: /[{{]\s*+\w++\s*+[}}]/
NUMBER: /{NUMBER}/
STRING.2: /{STRING}/
LIST_HEAD: /{LIST_HEAD}/
%ignore /\s+/
"""
