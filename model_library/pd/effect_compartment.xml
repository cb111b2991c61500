<?xml version="1.0" encoding="UTF-8"?>
<sbml xmlns="http://www.sbml.org/sbml/level3/version2/core"
      xmlns:sbml="http://www.sbml.org/sbml/level3/version2/core" level="3" version="2">
  <model id="effect_compartment" name="Effect compartment"
         timeUnits="hour">
    <notes>
      <body xmlns="http://www.w3.org/1999/xhtml">
        <p class="description">
          A link model. The concentration at the site of effect (biophase) follows the driving
          concentration with a first-order delay, which gives hysteresis. It takes no drug from
          the body. Put it between a PK model and another PD model.
        </p>
        <p class="reference">
          Sheiner LB, Stanski DR, Vozeh S, Miller RD, Ham J (1979). Simultaneous modeling of
          pharmacokinetics and pharmacodynamics: application to d-tubocurarine. Clin Pharmacol
          Ther 25:358-371.
        </p>
      </body>
    </notes>
    <annotation>
      <library xmlns="urn:chi-pk:library" outputs="global.effect_concentration" input="global.drug_concentration"/>
    </annotation>
    <listOfUnitDefinitions>
      <unitDefinition id="hour" name="h">
        <listOfUnits>
          <unit kind="second" exponent="1" scale="0" multiplier="3600"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="per_hour" name="1/h">
        <listOfUnits>
          <unit kind="second" exponent="-1" scale="0" multiplier="3600"/>
        </listOfUnits>
      </unitDefinition>
      <unitDefinition id="mg_per_L" name="mg/L">
        <listOfUnits>
          <unit kind="gram" exponent="1" scale="-3" multiplier="1"/>
          <unit kind="litre" exponent="-1" scale="0" multiplier="1"/>
        </listOfUnits>
      </unitDefinition>
    </listOfUnitDefinitions>
    <listOfParameters>
      <parameter id="drug_concentration" name="Drug concentration" value="1" units="mg_per_L" constant="true"/>
      <parameter id="equilibration_rate" name="Equilibration rate constant, ke0" value="0.5" units="per_hour" constant="true"/>
      <parameter id="effect_concentration" name="Concentration at the site of effect" units="mg_per_L" constant="false"/>
    </listOfParameters>
    <listOfInitialAssignments>
      <initialAssignment symbol="effect_concentration">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <cn sbml:units="mg_per_L">0</cn>
        </math>
      </initialAssignment>
    </listOfInitialAssignments>
    <listOfRules>
      <rateRule variable="effect_concentration">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <apply><times/>
            <ci>equilibration_rate</ci>
            <apply><minus/><ci>drug_concentration</ci><ci>effect_concentration</ci></apply>
          </apply>
        </math>
      </rateRule>
    </listOfRules>
  </model>
</sbml>
