"""Finding room for all the pods of a job at once. Each step runs only if those before left it open.

job          the pods, as kinds that can trade places
bounds       counts from every ledger: too little room is a proof
tightest     the layout on the fewest switches, which `spans` works out
greedy       places the members in turn, as the policy likes
solver       the counts as an integer program, with victims if there may be any
exhaustive   tries every node and device in trials, for what counts cannot tell
crowding     says why no domain has room, and who holds it
search       all of these in order
"""
