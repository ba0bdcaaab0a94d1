"""Bodies for the operations that mean something else in C than in the language.

Each is a function of `a` and perhaps `b`. T is their type, U its unsigned twin, BITS its width, and a
name that ends in F is the maths function for T.
"""

from warpfit.ir.nodes import Op

ANY = {
    Op.MIN: "return b < a ? b : a;",
    Op.MAX: "return b > a ? b : a;",
}

INTEGER = ANY | {
    Op.ADD: "return (T)((U)a + (U)b);",
    Op.SUB: "return (T)((U)a - (U)b);",
    Op.MUL: "return (T)((U)a * (U)b);",
    Op.NEG: "return (T)(0 - (U)a);",
    Op.ABS: "return a > 0 ? a : (T)(0 - (U)a);",
    Op.SHL: "return (U)b < BITS ? (T)((U)a << b) : 0;",
    Op.POW: """
U power = 1, square = (U)a;
for (T rest = b; rest > 0; rest >>= 1, square *= square) power *= rest & 1 ? square : 1;
return b > 0 || b == 0 ? (T)power : 0;""",
}

UNSIGNED = INTEGER | {
    Op.ABS: "return a;",
    Op.MUL_HIGH: "return (unsigned long long)a * b >> BITS;",
    Op.FLOOR_DIV: "return b ? a / b : 0;",
    Op.MOD: "return b ? a % b : 0;",
    Op.SHR: "return b < BITS ? a >> b : 0;",
}

SIGNED = INTEGER | {
    Op.FLOOR_DIV: """
if (b == 0 || b == -1) return (T)((U)a * (U)b);
return a / b - (a % b != 0 && (a < 0) != (b < 0));""",
    Op.MOD: """
T rest = b == 0 || b == -1 ? 0 : a % b;
return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;""",
    Op.SHR: "return a >> ((U)b < BITS ? b : BITS - 1);",
}

FLOAT = ANY | {
    Op.MOD: """
T rest = fmodF(a, b);
return rest == 0 ? copysignF((T)0, b) : (rest < 0) != (b < 0) ? rest + b : rest;""",
    Op.FLOOR_DIV: """
if (b == 0) return a / b;
T rest = fmodF(a, b), whole = (a - rest) / b;
if (rest != 0 && (rest < 0) != (b < 0)) whole -= 1;
if (whole == 0) return copysignF((T)0, a / b);
T below = floorF(whole);
return 2 * (whole - below) > 1 ? below + 1 : below;""",
}

# Rounds a float32 to the fewest decimal digits that identify it.
SHORTEST_DECIMAL = """
if (a == 0 || a - a != 0) return a;
int exponent = (int)floorF(log10F(fabsF(a)));
for (int digits = 1; digits < 10; digits++) {
  int places = digits - 1 - exponent;
  double scale = powF(10.0, (double)(places < 0 ? -places : places));
  double decimal = places < 0 ? rintF(a / scale) * scale : rintF(a * scale) / scale;
  if ((float)decimal == (float)a) return decimal;
}
return a;"""

# Whether %.15g prints it with neither a point nor an exponent.
LOOKS_WHOLE = "return a == truncF(a) && fabsF(a) < 1e15;"

BY_KIND = {"bool": ANY, "int": SIGNED, "uint": UNSIGNED, "float": FLOAT}
